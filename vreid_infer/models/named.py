"""Finds the file that a `model` argument stands for."""

from pathlib import Path

from vreid_infer.models.formats import MAX_MODEL_BYTES, RUN_MODEL, format_of
from vreid_infer.support.files import PathLike, require_size

# The model card gives users this place.
BUNDLED_MODEL = Path(__file__).parents[1] / "bundled.onnx"


def model_file(model: PathLike | None) -> Path:
    """The file that is named, the checkpoint in a run's folder, or for None the bundled model's file.

    Raises unless it exists, has one of our formats and is within the size limit.
    """
    path = BUNDLED_MODEL if model is None else Path(model)
    if path.is_dir():
        path /= RUN_MODEL
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such model file. Leave the model out to use the bundled one.")
    format_of(path)
    require_size(path, MAX_MODEL_BYTES, "a model")
    return path
