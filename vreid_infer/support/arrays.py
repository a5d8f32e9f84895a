"""Array types, and the checks that vectors pass before they are compared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer import _native
from vreid_infer.support.errors import InputError

Pixels = NDArray[np.uint8]
Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]
MAX_DIM = 16384
MIN_SQUARED_LENGTH = 1e-30


def checked_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> tuple[Vectors, Vectors]:
    """Return (N, D) or (D,) vectors as (N, D) float32 rows, copied only if need be, and their N lengths.

    Raises `InputError` about `name` if D is not `dim`, or if a row is zero or not finite.
    """
    rows = _as_rows(vectors, name, dim)
    return rows, _measured(rows, name, scaled=False)


def unit_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> Vectors:
    """Return a new (N, D) float32 array of the vectors at unit length, checked as by `checked_rows`."""
    return _measured(_as_rows(vectors, name, dim), name, scaled=True)


def _as_rows(vectors: ArrayLike, name: str, dim: int | None) -> Vectors:
    rows = np.asarray(vectors, np.float32, "C")
    if rows.ndim < 2:
        is_empty_list = rows.shape == (0,)
        rows = rows.reshape(0, dim) if dim and is_empty_list else rows.reshape(1, rows.size)
    if rows.ndim != 2 or rows.shape[1] > MAX_DIM or (dim and rows.shape[1] != dim):
        wanted = f"(N, {dim})" if dim else f"(N, D) with D up to {MAX_DIM}"
        raise InputError(f"{name}: expected shape {wanted}, got {rows.shape}. Use one model for all vectors.")
    return rows


def _measured(rows: Vectors, name: str, scaled: bool) -> Vectors:
    result, usable = _native.measure_rows(rows, MIN_SQUARED_LENGTH, scaled)
    if usable < len(rows):
        raise InputError(
            f"{name}: expected finite, non-zero vectors, but row {usable} is not. "
            'Leave out the rows that on_error="nan" marked.'
        )
    return result
