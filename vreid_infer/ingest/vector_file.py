"""The .npz file of `vreid embed`: vectors, their keys and the record of the model that made them."""

import numpy as np

from vreid_infer.models.record import METADATA_KEY, ModelInfo
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, atomic_path


def write_vectors(path: PathLike, keys: list[str], vectors: Vectors, model: ModelInfo) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, vectors=vectors, keys=np.array(keys), model=model.to_metadata()[METADATA_KEY])


def read_vectors(path: PathLike, model: ModelInfo) -> tuple[list[str], Vectors]:
    """The keys and vectors, if `model` made them."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            keys, vectors, record = arrays["keys"].tolist(), arrays["vectors"], str(arrays["model"])
        if not (isinstance(keys, list) and {*map(type, keys)} <= {str} and vectors.shape[:1] == (len(keys),)):
            raise ValueError
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile and NumPy's header parser raise many types
        raise InputError(f"{path}: expected a file from `vreid embed`, got other or damaged data") from error
    maker = ModelInfo.from_metadata({METADATA_KEY: record}, path)
    if maker.fingerprint != model.fingerprint:
        raise InputError(
            f"{path}: made by the model {maker.fingerprint}, but this is {model.fingerprint}. "
            "Pass that --model, or embed the images again."
        )
    return keys, vectors
