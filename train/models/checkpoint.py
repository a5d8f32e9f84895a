"""Builds networks from model records, and stores them as safetensors, which hold no code."""

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from vreid_infer.models.named import model_file
from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.train.models.fastreid import FastReID
from vreid_infer.train.models.lfasm import LFASM
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.sdlau import SDLAU
from vreid_infer.train.settings import Architecture


def create_network(design: Architecture, pretrained: bool = False) -> Network:
    """A new network, with ImageNet or random weights in its backbone."""
    retinex = Retinex() if design.retinex else None
    return _build(ModelInfo(design.model, design.size, design.dim, retinex, design.options()), pretrained)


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
    """The network in a checkpoint, on the CPU and in evaluation mode."""
    path = model_file(path)
    try:
        with safe_open(path, "pt") as file:
            info = ModelInfo.from_metadata(file.metadata(), path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(
            f"{path}: expected a safetensors checkpoint from `vreid train`, got other data ({error})"
        ) from error
    try:
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random state alone
            network = _build(info, pretrained=False)
        network.load_state_dict(tensors)
    except (RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: the weights do not fit the model record ({reason})") from error
    return network.eval()


def _tensors_of(network: Network) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}


def _build(info: ModelInfo, pretrained: bool) -> Network:
    design = Architecture(
        info.architecture, size=info.size, dim=info.dim, retinex=bool(info.retinex), **info.options
    )
    return {"sdlau": SDLAU, "lfasm": LFASM, "fastreid": FastReID}[design.model](info, design, pretrained)
