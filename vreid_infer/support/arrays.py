"""Array types, and the checks that vectors pass before they are compared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vreid_infer.support.errors import InputError

Pixels = NDArray[np.uint8]
Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]
MAX_DIM = 16384


def checked_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> tuple[Vectors, Vectors]:
    """(N, D) or (D,) vectors as float32 rows, copied only if need be, and their lengths."""
    given = np.asarray(vectors, dtype=np.float32, order="C")
    rows = given.reshape(0, dim) if dim and given.shape == (0,) else np.atleast_2d(given)
    if rows.ndim != 2 or rows.shape[1] != (dim or rows.shape[1]) or rows.shape[1] > MAX_DIM:
        wanted = f"(N, {dim})" if dim else f"(N, D) with D up to {MAX_DIM}"
        raise InputError(f"{name}: expected shape {wanted}, got {rows.shape}. Use one model for all vectors.")
    squares = np.einsum("ij,ij->i", rows, rows)
    if len(bad := np.flatnonzero(~((squares > 1e-30) & (squares < np.inf)))):
        raise InputError(
            f"{name}: expected finite, non-zero vectors, but row {bad[0]} is not. "
            'Leave out the rows that on_error="nan" marked.'
        )
    return rows, np.sqrt(squares)


def unit_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> Vectors:
    """A checked copy, scaled to unit length."""
    rows, lengths = checked_rows(vectors, name, dim)
    return rows / lengths[:, None]
