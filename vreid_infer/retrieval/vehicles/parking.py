"""Chains the sightings of a vehicle that stands in one place through many clips.

Its looks drift with the light, so that by vectors alone it would be its own nearest rival.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vreid_infer.pixels.overlaps import BoxRows, overlaps
from vreid_infer.retrieval.sightings import Sighting
from vreid_infer.support.arrays import Vectors

MIN_OVERLAP = 0.75
MIN_COSINE = 0.9
MAX_GAP_SECONDS = 3600


def parked_together(sightings: Sequence[Sighting], units: Vectors) -> list[list[int]]:
    """The rows of N sightings in groups: one for each parked vehicle, and one for each other row."""
    groups = []
    by_camera = defaultdict(list)
    for row, sighting in enumerate(sightings):
        if sighting.is_still and sighting.box and sighting.start is not None and not sighting.name:
            by_camera[sighting.camera].append(row)
        else:
            groups.append([row])
    for rows in by_camera.values():
        spans = np.array([(sightings[row].start, sightings[row].end) for row in rows])
        boxes = np.array([sightings[row].box for row in rows])
        groups += [[rows[place] for place in chain] for chain in _chains(spans, boxes, units[rows])]
    return groups


def _chains(spans: BoxRows, boxes: BoxRows, units: Vectors) -> list[list[int]]:
    """For one camera's still sightings, each with its start and end."""
    chains: list[list[int]] = []
    recent: list[list[int]] = []
    for place in np.argsort(spans[:, 0]).tolist():
        start = spans[place, 0]
        recent = [chain for chain in recent if spans[chain[-1], 1] >= start - MAX_GAP_SECONDS]
        lasts = [chain[-1] for chain in recent]
        is_same_place = overlaps(boxes[[place]], boxes[lasts])[0] >= MIN_OVERLAP
        cosines = np.where(is_same_place & (spans[lasts, 1] < start), units[lasts] @ units[place], -1)
        if cosines.max(initial=-1) >= MIN_COSINE:
            recent[cosines.argmax()].append(place)
        else:
            chains.append([place])
            recent.append(chains[-1])
    return chains
