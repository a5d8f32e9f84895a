"""Turns a FastReID ResNet-50 checkpoint into one of ours, without FastReID and without running its pickle."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vreid_infer.export.stored_record import require_replaceable
from vreid_infer.models.conventions import IMAGENET_MEAN, IMAGENET_STD, Triple
from vreid_infer.models.formats import CHECKPOINT, MAX_MODEL_BYTES
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, require_size
from vreid_infer.train.models.checkpoint import record_of, save_checkpoint
from vreid_infer.train.models.fastreid import NON_LOCAL_AFTER, FastReID
from vreid_infer.train.settings import Architecture

SIZE = 256
DIM = 2048
POWER = 3.0
TRAINING_ONLY = re.compile(r"heads\.(classifier\.)?(weight|bias)|.*\.num_batches_tracked")
RENAMES = (
    (r"^heads\.(bottleneck\.0|bnneck\.0|bnneck)\.", "neck."),
    (r"^heads\.pool_layer\.p$", "pooling.power"),
    (r"\.bn1\.IN\.", ".conv1.instance."),
    (r"\.bn1\.BN\.", ".conv1.batch."),
    *(
        (rf"^backbone\.NL_{stage}\.{n}\.", f"non_local.{stage}_{after}.")
        for stage, blocks in NON_LOCAL_AFTER.items()
        for n, after in enumerate(blocks)
    ),
)


def import_fastreid(
    source: PathLike, out: PathLike, size: int = SIZE, gem_power: float | None = None, overwrite: bool = False
) -> ModelInfo:
    """Write a FastReID checkpoint as one of ours that takes `size` pixels a side, and return its record.

    `gem_power` overrides the stored pooling power, which is 3 where there is none. Another model at `out`
    is replaced only with `overwrite`.
    """
    check_output(out, CHECKPOINT.suffix, [source])
    if gem_power is not None:
        require_number("the GeM power", gem_power, 0, 100, above=True)
    require_size(source, MAX_MODEL_BYTES, "a checkpoint")
    tensors = _renamed(_read(Path(source)))
    mean = _pop_channels(tensors, "pixel_mean", IMAGENET_MEAN)
    std = _pop_channels(tensors, "pixel_std", IMAGENET_STD)
    power = float(tensors.get("pooling.power", POWER)) if gem_power is None else gem_power
    tensors["pooling.power"] = torch.tensor(power)
    design = Architecture(
        "fastreid",
        last_stride=1,
        pooling="gem",
        neck=True,
        ibn=any(".instance." in name for name in tensors),
        non_local=len(tensors.get("non_local.2_2.g.weight", ())),
    )
    info = ModelInfo("fastreid", size, DIM, None, design.options(), "bicubic", mean, std)
    network = FastReID(info, design, pretrained=False)
    wanted = {
        name: tensor for name, tensor in network.state_dict().items() if not TRAINING_ONLY.fullmatch(name)
    }
    problems = {
        "missing": wanted.keys() - tensors.keys(),
        "unexplained": tensors.keys() - wanted.keys(),
        "of another shape": {
            name for name in wanted.keys() & tensors.keys() if wanted[name].shape != tensors[name].shape
        },
        "not finite": {name for name, tensor in tensors.items() if not tensor.isfinite().all()},
    }
    if listed := [f"{len(names)} {kind}, such as {min(names)}" for kind, names in problems.items() if names]:
        raise InputError(
            f"{source}: expected FastReID's ResNet-50 with a BN neck, but its tensors differ: "
            f"{'; '.join(listed)}. For another network, import its ONNX export."
        )
    network.load_state_dict(tensors, strict=False)
    if not overwrite:
        require_replaceable(Path(out), record_of(network))
    return save_checkpoint(network, out, {"imported_from": Path(source).name})


def _pop_channels(tensors: dict[str, Tensor], name: str, default: Triple) -> Triple:
    return tuple(tensors.pop(name).flatten().tolist()) if name in tensors else default


def _read(path: Path) -> dict[str, Tensor]:
    rebuild = np.zeros(0).__reduce__()[0]  # old checkpoints hold NumPy arrays, pickled under NumPy 1's names
    arrays: list[Any] = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    arrays += [
        (np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")
    ]
    arrays += [np.ndarray, np.dtype, *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8"))]
    try:
        with path.open("rb") as file, torch.serialization.safe_globals(arrays):
            saved = torch.load(file, map_location="cpu", weights_only=True)
        return {name: torch.as_tensor(value).float() for name, value in saved.get("model", saved).items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, TypeError, LookupError) as error:
        raise InputError(
            f"{path}: expected a FastReID checkpoint of plain tensors, got damaged data or objects that are "
            "unsafe to load. Download it again, or save only its 'model' entry."
        ) from error


def _renamed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in tensors.items():
        if not TRAINING_ONLY.fullmatch(name := name.removeprefix("module.")):
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            renamed[name] = tensor
    for name in list(renamed):
        conv = name.removesuffix(".instance.weight")
        if conv != name and (whole := renamed.pop(f"{conv}.weight", None)) is not None:
            renamed[f"{conv}.first.weight"], renamed[f"{conv}.second.weight"] = whole.chunk(2)
    return renamed
