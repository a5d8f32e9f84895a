"""Keeps the few crops of a track that are best and most unlike each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vreid_infer.pixels.overlaps import BoxRows
from vreid_infer.pixels.preprocess import resized
from vreid_infer.support.arrays import Pixels, Vectors

MAX_SHOTS = 4
MAX_SIDE = 256  # pixels; no named model sees more
LOOK_SIDE = 8
MIN_WORTH = 0.1  # of the best shot's, below which another is not worth embedding


@dataclass(frozen=True)
class Shot:
    """One view of a vehicle."""

    crop: Pixels  # RGB; it may be a view of a frame
    frame: int  # from 0
    box: BoxRows  # (4,)
    quality: float
    look: Vectors

    def detached(self) -> "Shot":
        """The same with pixels of its own, so that its frame can be freed or written over."""
        height, width, _ = self.crop.shape
        zoom = min(1, MAX_SIDE / max(height, width))
        crop = resized(self.crop, max(1, round(zoom * width)), max(1, round(zoom * height)))
        return replace(self, crop=crop)


def look_of(crop: Pixels) -> Vectors:
    """A crop at 8x8 pixels as a unit vector. The product of two is their correlation."""
    look = resized(crop, LOOK_SIDE, LOOK_SIDE).ravel().astype(np.float32)
    look -= look.mean()
    # The last entry makes two plain surfaces alike, which have no pattern to correlate.
    look = np.append(look, np.float32(LOOK_SIDE))
    return np.asarray(look / np.linalg.norm(look))


def with_shot(shots: Sequence[Shot], offered: Shot) -> list[Shot]:
    """The shots to keep once another is offered, the best first."""
    ranked = sorted([*shots, offered], key=lambda shot: -shot.quality)
    looks = np.array([shot.look for shot in ranked])
    likeness_to_better = np.tril(looks @ looks.T, -1).max(1)
    worths = [shot.quality for shot in ranked] * np.sqrt((1 - likeness_to_better).clip(0))
    kept = [row for row in np.argsort(-worths)[:MAX_SHOTS] if worths[row] >= MIN_WORTH * worths[0]]
    return [offered.detached() if ranked[row] is offered else ranked[row] for row in sorted(kept)]
