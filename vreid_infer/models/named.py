"""The released models, and the file that a `model` argument stands for."""

import os
from pathlib import Path
from typing import NamedTuple

from vreid_infer.models.formats import MAX_MODEL_BYTES, RUN_MODEL, format_of
from vreid_infer.support.caches import cache_folder, cached
from vreid_infer.support.files import PathLike, require_size

PACKAGE = Path(__file__).parents[1]
WEIGHTS = PACKAGE / "weights"


class NamedModel(NamedTuple):
    """A released model. It never changes, because users' galleries hold its vectors."""

    name: str
    fingerprint: str
    dim: int
    file: Path  # in floats, and in the package
    cpu_file: Path | None = None  # in the package too; without one, the CPU's form is made on first use
    needs_trunk: bool = False  # `file` has our parts only

    @property
    def is_int8_on_cpu(self) -> bool:
        """Whether a CPU gets a form that was calibrated on real crops, and not the floats."""
        return self.cpu_file != self.file

    def in_cache(self, form: str) -> Path:
        """Where a form of this model that is made on first use is kept."""
        return cache_folder() / f"{self.name}-{self.fingerprint}-{form}.onnx"


SMALL = NamedModel("small", "459763828534a51a", 512, WEIGHTS / "small.onnx", WEIGHTS / "small-int8.onnx")
LARGE = NamedModel("large", "a6c8f2c1a04a3593", 768, WEIGHTS / "large-parts.onnx", needs_trunk=True)
SMALL_1 = NamedModel("small-1", "06d778b7c089883b", 512, PACKAGE / "bundled.onnx", PACKAGE / "bundled.onnx")
NAMED_MODELS = SMALL, LARGE, SMALL_1


def named_model(model: PathLike | None) -> NamedModel | None:
    """The released model that an argument names, if any. A run's folder of the same name comes first."""
    if model is None:
        return SMALL
    named = next((named for named in NAMED_MODELS if named.name == str(model)), None)
    return None if named and Path(model, RUN_MODEL).is_file() else named


def name_of(fingerprint: str | None) -> str | None:
    """The name of the released model with this fingerprint, if there is one."""
    return next((named.name for named in NAMED_MODELS if named.fingerprint == fingerprint), None)


def model_reference(model: PathLike | None) -> str | None:
    """What opens the same model from another folder or machine: its name, or else its absolute path."""
    if model is None:
        return None
    return str(model) if named_model(model) else os.path.abspath(model)


def model_file(model: PathLike | None) -> Path:
    """The file that is given, the checkpoint in a run's folder, or a named model's file in floats.

    Raises unless it exists, has one of our formats and is within the size limit.
    """
    if named := named_model(model):
        return cached(named.in_cache("fp32"), _write_large) if named.needs_trunk else named.file
    path = Path(model or "")
    if path.is_dir():
        path /= RUN_MODEL
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such model file. Name a file, or {SMALL.name} or {LARGE.name}.")
    format_of(path)
    require_size(path, MAX_MODEL_BYTES, "a model")
    return path


def _write_large(out: Path) -> None:
    from vreid_infer.models.assembly import assemble

    out.write_bytes(assemble(LARGE.file, SMALL.file).SerializeToString())
