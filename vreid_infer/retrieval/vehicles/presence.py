"""Where and when each sighting was, and so which ones cannot be the same vehicle."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Indices

NO_CAMERA = -1


@dataclass(frozen=True)
class Presence:
    """The places and times of N sightings. A time is NaN if it is unknown, or is only a file's date."""

    cameras: Indices  # (N,) numbers from 0, or NO_CAMERA
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    travel: Mapping[tuple[int, int], float]  # the fewest seconds from one camera to another

    def of(self, rows: Indices) -> "Presence":
        """The same for some of the sightings."""
        return Presence(self.cameras[rows], self.starts[rows], self.ends[rows], self.travel)

    def can_join(self, first: list[int], second: list[int]) -> bool:
        """Whether no sighting of one group rules out any of the other."""
        ours, theirs = np.array(first), np.array(second)
        ours = ours[~np.isnan(self.starts[ours]) & (self.cameras[ours] != NO_CAMERA)]
        for camera in set(self.cameras[ours].tolist()):
            here = ours[self.cameras[ours] == camera]
            others = self.cameras[theirs].tolist()
            to_there = np.array([self._seconds_between(camera, other) for other in others])
            from_there = np.array([self._seconds_between(other, camera) for other in others])
            # Each of theirs bars a span of time here. Does one of ours reach into it?
            barred_from = self.starts[theirs] - to_there
            barred_until = self.ends[theirs] + from_there
            here = here[np.argsort(self.starts[here])]
            latest_ends = np.append(-math.inf, np.maximum.accumulate(self.ends[here]))
            begun = np.searchsorted(self.starts[here], barred_until, "right")
            if (latest_ends[begun] >= barred_from).any():
                return False
        return True

    def _seconds_between(self, origin: int, goal: int) -> float:
        """NaN for cameras that may see a vehicle at once, since no comparison with it holds."""
        return 0.0 if origin == goal else self.travel.get((origin, goal), math.nan)
