"""How the vectors of one vehicle vary, and the map that evens that out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Vectors

Matrix = NDArray[np.float64]


def within_covariance(tracks: Sequence[Vectors]) -> Matrix:
    """The (D, D) covariance of vectors around their own track's mean. Each (n, D) track counts equally."""
    deviations = [(track - track.mean(0)) / np.sqrt(len(track) - 1) for track in tracks]
    rows = np.vstack(deviations).astype(np.float64)
    covariance: Matrix = rows.T @ rows / len(tracks)
    return covariance


def inverse_root(covariance: Matrix, shrinkage: float) -> Matrix:
    """The symmetric map that whitens a covariance, once `shrinkage` times its mean variance is added."""
    variances, directions = np.linalg.eigh(covariance)
    variances = variances.clip(0) + shrinkage * variances.mean() + 1e-12
    root: Matrix = directions / np.sqrt(variances) @ directions.T
    return root
