"""Builds networks from model records, and stores them as safetensors, which hold no code."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.formats import ONNX, format_of
from vreid_infer.models.named import model_file
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.train.models.backbones import is_resnet, pixel_scaling
from vreid_infer.train.models.fastreid import FastReID
from vreid_infer.train.models.from_graph import fill_from_graph
from vreid_infer.train.models.fused import Fused
from vreid_infer.train.models.lfasm import LFASM
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.sdlau import SDLAU
from vreid_infer.train.settings import Architecture

ARCHITECTURES = {"sdlau": SDLAU, "lfasm": LFASM, "fastreid": FastReID, "fused": Fused}


def create_network(design: Architecture, pretrained: bool = False) -> Network:
    """A new network, with pretrained or random weights in its backbone."""
    retinex = Retinex() if design.retinex else None
    info = ModelInfo(design.model, design.size, design.dim, retinex, design.options())
    if not is_resnet(design.backbone):
        mean, std = pixel_scaling(design.backbone)
        info = replace(info, mean=(mean, mean, mean), std=(std, std, std))
    return _build(info, pretrained)


def save_checkpoint(network: Network, path: PathLike, provenance: dict[str, Any] | None = None) -> ModelInfo:
    """Write the weights with their record, atomically, and return that record."""
    info = record_of(network, provenance)
    write_file(path, safetensors.torch.save(_tensors_of(network), info.to_metadata()))
    return info


def record_of(network: Network, provenance: dict[str, Any] | None = None) -> ModelInfo:
    """A network's record, with the fingerprint of the weights that it has now."""
    tensors = _tensors_of(network)
    info = network.info
    feeding = info.size, info.retinex and asdict(info.retinex), info.resize, info.mean, info.std
    digest = hashlib.sha256(json.dumps(feeding).encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    info = replace(info, fingerprint=digest.hexdigest()[:16], provenance=provenance or info.provenance)
    if info.fingerprint != network.info.fingerprint:  # a calibration holds for its own weights only
        info = replace(info, calibration=None)
    return info


def load_checkpoint(path: PathLike) -> Network:
    """The network of a checkpoint, a named model or a float export, on the CPU and in evaluation mode."""
    path = model_file(path)
    if format_of(path) is ONNX:
        return _load_graph(path)
    try:
        with safe_open(path, "pt") as file:
            info = ModelInfo.from_metadata(file.metadata(), path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(
            f"{path}: expected a safetensors checkpoint from `vreid train`, got other data ({error})"
        ) from error
    try:
        network = _build_empty(info)
        network.load_state_dict(tensors)
    except (RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: the weights do not fit the model record ({reason})") from error
    return network.eval()


def _load_graph(path: Path) -> Network:
    file = OnnxFile.read(path)
    session = file.open(threads=1)
    info = file.info(session)
    if not info.convertible or info.architecture not in ARCHITECTURES:
        raise InputError(
            f"{path}: expected a checkpoint, a named model or a plain float export of one, got "
            f"{info.architecture} in {info.precision} for {info.target}. Start from its source."
        )
    network = _build_empty(replace(info, precision="fp32"))
    fill_from_graph(network, file, session)
    return network


def _build_empty(info: ModelInfo) -> Network:
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random state alone
        return _build(info, pretrained=False)


def _tensors_of(network: Network) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}


def _build(info: ModelInfo, pretrained: bool) -> Network:
    design = Architecture(
        info.architecture, size=info.size, dim=info.dim, retinex=bool(info.retinex), **info.options
    )
    return ARCHITECTURES[design.model](info, design, pretrained)
