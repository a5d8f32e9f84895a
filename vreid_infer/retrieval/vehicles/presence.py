"""Where and when each sighting was, and so which ones cannot be the same vehicle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Indices

NO_CAMERA = -1
PAIRS_AT_ONCE = 2**20


class Presence(NamedTuple):
    """The places and times of N sightings. A time is NaN if it is unknown, or is only a file's date."""

    cameras: Indices  # (N,) numbers, or NO_CAMERA
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]


class Conflicts:
    """`travel` has the fewest seconds from one camera's number to another's."""

    def __init__(self, presence: Presence, travel: Mapping[tuple[int, int], float]) -> None:
        self._presence = presence
        self._is_placed = (presence.cameras != NO_CAMERA) & ~np.isnan(presence.starts)
        # Each camera that has a travel time gets a row and a column. The others share the first.
        slots = {camera: slot for slot, camera in enumerate({one for pair in travel for one in pair}, 1)}
        self._slots = np.array([slots.get(camera, 0) for camera in presence.cameras.tolist()], np.int64)
        self._travel = np.full((len(slots) + 1,) * 2, -np.inf)
        for (origin, goal), seconds in travel.items():
            self._travel[slots[origin], slots[goal]] = seconds

    def can_join(self, first: list[int], second: list[int]) -> bool:
        """Whether each sighting of one group ended in time to get to each of the other, or the reverse."""
        ours, theirs = (rows[self._is_placed[rows]] for rows in map(np.array, (first, second)))
        step = 1 + PAIRS_AT_ONCE // (1 + len(theirs))
        parts = (ours[start : start + step, None] for start in range(0, len(ours), step))
        return all(
            (self._can_precede(part, theirs) | self._can_precede(theirs, part)).all() for part in parts
        )

    def _can_precede(self, earlier: Indices, later: Indices) -> NDArray[np.bool_]:
        cameras, starts, ends = self._presence
        travel = self._travel[self._slots[earlier], self._slots[later]]
        needed = np.where(cameras[earlier] == cameras[later], 0, travel)
        return np.asarray(starts[later] - ends[earlier] > needed)
