"""The one table of model file formats: which file is which, and which backends can run it."""

from pathlib import Path
from typing import NamedTuple

from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

MAX_MODEL_BYTES = 2**31  # the limit of the ONNX format


class Format(NamedTuple):
    """A kind of model file."""

    suffix: str
    backends: tuple[str, ...]  # that run it as it is, the default first


ONNX = Format(".onnx", backends=("onnxruntime",))
CHECKPOINT = Format(".safetensors", backends=("pytorch",))
ENGINE = Format(".engine", backends=("tensorrt",))

FORMATS = ONNX, CHECKPOINT, ENGINE
BACKENDS = tuple(backend for known in FORMATS for backend in known.backends)
RUN_MODEL = f"model{CHECKPOINT.suffix}"  # the checkpoint in a training run's folder


def format_named_by(path: PathLike) -> Format | None:
    """The format that a file name stands for, in any letter case, or None. The file need not exist."""
    suffix = Path(path).suffix.lower()
    return next((known for known in FORMATS if known.suffix == suffix), None)


def format_of(path: PathLike) -> Format:
    """The format of a model file, by its name. Raises `InputError` if it is none of ours."""
    if found := format_named_by(path):
        return found
    *others, last = sorted((known.suffix for known in FORMATS), key=len)
    raise InputError(
        f"{path}: expected a {', '.join(others)} or {last} model. Convert others with `vreid import`."
    )


def format_run_by(backend: str) -> Format:
    """The format that one of `BACKENDS` runs."""
    return next(known for known in FORMATS if backend in known.backends)
