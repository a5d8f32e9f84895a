"""Array types, and the checks that vectors pass before they are compared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Pixels = NDArray[np.uint8]
Vectors = NDArray[np.float32]


def unit_rows(vectors: ArrayLike, name: str, dim: int | None = None) -> Vectors:
    """A float32 copy of (N, D) or (D,) vectors, scaled to unit length. `name` appears in errors."""
    rows = np.array(vectors, dtype=np.float32, ndmin=2, order="C")
    if dim is not None and np.shape(vectors) == (0,):
        return rows.reshape(0, dim)
    if rows.ndim != 2 or (dim is not None and rows.shape[1] != dim):
        raise ValueError(
            f"{name}: expected shape (N, {dim or 'D'}), got {rows.shape}. Use one model for all vectors."
        )
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    bad = np.flatnonzero(~np.isfinite(norms) | (norms == 0))
    if len(bad):
        raise ValueError(
            f"{name}: expected finite, non-zero vectors, but row {bad[0]} is not. "
            'Leave out the rows that on_error="nan" marked.'
        )
    rows /= norms[:, None]
    return rows
