"""The .npz file of `vreid embed`: vectors, their keys and the record of the model that made them."""

import numpy as np

from vreid_infer.models.record import METADATA_KEY, ModelInfo, require_same_model
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, atomic_path


def write_vectors(path: PathLike, keys: list[str], vectors: Vectors, model: ModelInfo) -> None:
    """Write N keys and their (N, D) vectors atomically, with the record of the model that made them."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, vectors=vectors, keys=np.array(keys), model=model.to_metadata()[METADATA_KEY])


def read_vectors(path: PathLike, model: ModelInfo) -> tuple[list[str], Vectors]:
    """The N keys and (N, D) vectors in a file, once it is known that `model` made them."""
    keys, vectors, maker = _read(path)
    require_same_model(path, maker.fingerprint, model)
    return keys, vectors


def vectors_maker(path: PathLike) -> str:
    """The fingerprint of the model that made a file's vectors."""
    return _read(path)[2].fingerprint


def _read(path: PathLike) -> tuple[list[str], Vectors, ModelInfo]:
    damaged = InputError(f"{path}: expected a file from `vreid embed`, got other or damaged data")
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as arrays:
            keys = arrays["keys"].tolist()
            vectors = arrays["vectors"]
            record = str(arrays["model"])
        keys_are_text = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        is_whole = keys_are_text and vectors.shape[:1] == (len(keys),)
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # zipfile and NumPy's header parser raise many types
        raise damaged from error
    if not is_whole:
        raise damaged
    return keys, vectors, ModelInfo.from_metadata({METADATA_KEY: record}, path)
