"""Two drawn cameras, and the path from their frames to vehicles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.tracking.live import add_tracks
from vreid_infer.ingest.tracking.tracker import Tracker
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Pixels

WIDTH = 640
HEIGHT = 320
ROAD = 115  # the grey behind a drawn vehicle
FRAMES_A_SECOND = 8
SPEED = 200  # pixels a second
HEADWAY = 1.2  # seconds between vehicles, which take the two lanes in turn
MARGIN = 200  # pixels beside the frame, in which a vehicle waits
SHRINK = 4  # the detector looks at every fourth pixel


class Camera(NamedTuple):
    """What one drawn camera sees."""

    name: str
    vehicles: Sequence[int]  # in the order in which they pass
    heading: float
    start: float  # in POSIX seconds


CAMERAS = (
    Camera("north", (1, 2, 3, 5, 6, 7), heading=45, start=1_777_622_400),
    Camera("south", (2, 1, 9, 5, 3, 6), heading=60, start=1_777_622_490),
)


def frames_of(camera: Camera) -> Iterator[tuple[Pixels, float]]:
    """Each BGR frame with its time."""
    crops = [draw_vehicle(vehicle, camera.heading) for vehicle in camera.vehicles]
    seconds = HEADWAY * len(crops) + (WIDTH + MARGIN) / SPEED
    for number in range(round(seconds * FRAMES_A_SECOND)):
        time = number / FRAMES_A_SECOND
        road = np.full((HEIGHT, WIDTH + 3 * MARGIN, 3), ROAD, np.uint8)
        for place, crop in enumerate(crops):
            height, width, _ = crop.shape
            left = round((time - place * HEADWAY) * SPEED)
            top = 10 + place % 2 * HEIGHT // 2
            if 0 <= left <= WIDTH + MARGIN:
                road[top : top + height, left : left + width] = crop
        yield road[:, MARGIN : MARGIN + WIDTH], camera.start + time


def find_what_is_not_road(frame: Pixels) -> list[list[int]]:
    """A detector for these frames alone: the corners of each patch that differs from the road."""
    differs = (abs(frame[::SHRINK, ::SHRINK].astype(int) - ROAD) > 25).any(2)
    patches, _ = ndimage.label(ndimage.binary_dilation(differs, iterations=2))
    spans = ndimage.find_objects(patches)
    return [[SHRINK * edge for edge in (x.start, y.start, x.stop, y.stop)] for y, x in spans]


def watch_the_street(embedder: Embedder) -> Gallery:
    """A gallery in memory with the sightings of both cameras."""
    gallery = Gallery(model=embedder.info)
    for camera in CAMERAS:
        tracker = Tracker(find_what_is_not_road, embedder.device)
        for frame, time in frames_of(camera):
            add_tracks(gallery, embedder, tracker.update(frame, time).ended, camera.name)
        add_tracks(gallery, embedder, tracker.finish(), camera.name)
    return gallery
