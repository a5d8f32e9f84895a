"""The networks that are timed, and the backends that this machine has for them."""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path

import onnxruntime
import torch

from benchmarks.gpu.machine import Machine
from recipes.trunk_vectors import LARGE
from vreid_infer.backends.cuda.plugin import plugin_path
from vreid_infer.backends.loading import served_file
from vreid_infer.export.convert import export
from vreid_infer.models.named import named_model
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.models.network import Network
from vreid_infer.train.recipes import resolve

TINY = {"backbone": "resnet10t", "stages": 3, "size": 48}


def checkpoint_of(model: str, machine: Machine) -> Path:
    return machine.folder / f"{model}.safetensors"


def write(model: str, machine: Machine) -> None:
    """A checkpoint and its ONNX file. All but `small` have random weights, unless `large` has its trunk."""
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 4))
    checkpoint = checkpoint_of(model, machine)
    if (named := named_model(model)) and not (machine.stand_ins and named.needs_trunk):
        try:
            save_checkpoint(load_checkpoint(model), checkpoint)
            checkpoint.with_suffix(".onnx").symlink_to(served_file(named, on_gpu=True))
            return
        except OSError:
            print(f"{model} gets random weights, since its trunk is not at hand")
    save_checkpoint(untrained(model, machine), checkpoint)
    export(checkpoint, checkpoint.with_suffix(".onnx"), target="tensorrt", crops=machine.pool[:2])


def untrained(model: str, machine: Machine) -> Network:
    if machine.stand_ins:
        design = resolve("sdlau" if model == "large" else model, **TINY)[0]
    else:
        design = LARGE if model == "large" else resolve(model, size=256)[0]
    network = create_network(design).to(machine.torch_device)
    pixels = torch.from_numpy(prepare_batch(machine.pool[:32], network.info)).to(machine.torch_device)
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    with torch.no_grad():  # fits the batch norms, so that vectors differ and cosines mean something
        network(pixels)
    return network


def backends(model: str, machine: Machine) -> Iterator[tuple[str, Path]]:
    """Each backend's name and file. Engines are built as they are asked for."""
    checkpoint = checkpoint_of(model, machine)
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        yield "ONNX Runtime", checkpoint.with_suffix(".onnx")
    else:
        print("skipped: ONNX Runtime, which has no CUDA provider")
    if not machine.stand_ins and torch.cuda.is_available():
        yield "PyTorch", checkpoint
    else:
        print("skipped: PyTorch, which sees no GPU")
    try:
        importlib.import_module("tensorrt")
    except ImportError:
        return print("skipped: TensorRT, which is not installed")
    for plugin in (False, True) if model == "lfasm" and plugin_path().is_file() else (False,):
        engine = checkpoint.with_name(f"{model}-{plugin}.engine")
        if not engine.exists():
            export(checkpoint.with_suffix(".onnx"), engine, plugin=plugin, crops=machine.pool[:2])
        yield "TensorRT, plugin" if plugin else "TensorRT", engine
