"""Array types, and the checks that vectors pass before they are compared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    given = np.asarray(vectors, dtype=np.float32, order="C")
    is_empty_list = given.shape == (0,)
    rows = given.reshape(0, dim) if dim and is_empty_list else np.atleast_2d(given)
    if rows.ndim != 2 or rows.shape[1] > MAX_DIM or (dim and rows.shape[1] != dim):
        wanted = f"(N, {dim})" if dim else f"(N, D) with D up to {MAX_DIM}"
        raise InputError(f"{name}: expected shape {wanted}, got {rows.shape}. Use one model for all vectors.")

    squared_lengths = np.einsum("ij,ij->i", rows, rows)
    usable = (squared_lengths > MIN_SQUARED_LENGTH) & (squared_lengths < np.inf)
    if not usable.all():
        raise InputError(
            f"{name}: expected finite, non-zero vectors, but row {usable.argmin()} is not. "
            'Leave out the rows that on_error="nan" marked.'
        )
    return rows, np.sqrt(squared_lengths)


def unit_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> Vectors:
    """Return a new (N, D) float32 array of the vectors at unit length, checked as by `checked_rows`."""
    rows, lengths = checked_rows(vectors, name, dim)
    return rows / lengths[:, None]
