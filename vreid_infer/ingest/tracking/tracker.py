"""Follows the vehicles of one camera, a frame at a time."""

import math
import time as clock
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from vreid_infer.backends.frames import Frame, frame_pixels
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.detection.finder import AnyDetector, Finder
from vreid_infer.ingest.tracking.association import by_appearance, by_position
from vreid_infer.ingest.tracking.shots import Shot, look_of
from vreid_infer.ingest.tracking.trail import SURE_SCORE, Track, Trail
from vreid_infer.pixels.boxes import crop_box
from vreid_infer.pixels.images import Color, require_color
from vreid_infer.pixels.overlaps import BoxRows, areas, clipped, shared_areas
from vreid_infer.retrieval.labels import Time, seconds_of
from vreid_infer.support.arrays import Indices, Pixels, Vectors
from vreid_infer.support.checks import require_number

DETECT_EVERY = 0.125  # seconds
DETECTIONS_FOR_A_SPEED = 4
MIN_SCORE = 0.1
STARTING_SCORE = 0.15
MAX_COVERED_TO_START = 0.5  # by a known vehicle, of which it would be a part
LOST_SECONDS = 2.0
LOST_SECONDS_IF_UNSURE = 1.0
MAX_PAUSE_SECONDS = 10.0  # between frames, after which nothing is continued
REPORT_EVERY_SECONDS = 300.0
MIN_SHARE_IN_VIEW = 0.5
RETURNED_COSINE = 0.6  # between a vehicle that is missing and a detection that nothing explains
DOUBLE_COSINE = 0.7  # between a known vehicle and a new one beside it
CUT_OFF_QUALITY = 0.4  # of a crop that touches the frame's edge


@dataclass(frozen=True)
class Tracked:
    """What `Tracker.update` knows after a frame.

    Attributes:
        ids: (N,) numbers of the vehicles in view.
        xyxy: Their (N, 4) corners x1, y1, x2, y2 in this frame.
        ended: The tracks that are over, or due for a report, to pass to `add_tracks`.
    """

    ids: Indices
    xyxy: BoxRows
    ended: list[Track]


class Tracker:
    """Follows the vehicles in one camera's frames, in constant memory. Use one for each camera and thread.

    Args:
        detector: An ONNX file, a `Detector`, or a function from a BGR frame to rows of x1, y1, x2, y2 in
            pixels and perhaps a score. Weak boxes help, down to a score of 0.1.
        device: "auto", "cpu", "cuda" or "cuda:N", for a detector's file and for the small model.
        threads: How many cores those use. By default, all.
        detect_every: The seconds between two runs of the detector, unless a vehicle has just appeared.

    Example:
        tracker = Tracker("yolox_nano.onnx")
        for frame in frames:
            add_tracks(gallery, embedder, tracker.update(frame).ended, camera="north")
        add_tracks(gallery, embedder, tracker.finish(), camera="north")
    """

    def __init__(
        self,
        detector: AnyDetector,
        device: str = "auto",
        threads: int | None = None,
        *,
        detect_every: float = DETECT_EVERY,
    ) -> None:
        require_number("detect_every, in seconds,", detect_every, 0, MAX_PAUSE_SECONDS / 2)
        self.finder = Finder(detector, device, threads)
        self.detect_every = detect_every
        self._device = device
        self._threads = threads
        self._trails: list[Trail] = []
        self.reset()

    def update(self, frame: Frame, time: Time | None = None, *, color: Color = "bgr") -> Tracked:
        """Take the next frame. Its buffer may be used again afterwards.

        Args:
            frame: An (H, W, 3) uint8 array, or any other image that `Embedder.embed` takes.
            time: When it was taken, as POSIX seconds or a datetime. By default, now, so pass it for
                frames that do not come live.
            color: An array's channel order: "bgr", as OpenCV gives it, or "rgb".
        """
        require_color(color)
        seconds = clock.time() if time is None else seconds_of(time)
        number = next(self._frame_numbers)
        ended = self.observe(frame_pixels(frame, color), seconds, number) if self.is_due(seconds) else []
        in_view = [trail for trail in self._trails if trail.id and trail.motion.time == self._observed_at]
        ids = np.array([trail.id for trail in in_view], np.int64)
        return Tracked(ids, self._expected(in_view, seconds), ended)

    def finish(self) -> list[Track]:
        """End the tracks that are under way, and return them."""
        ended = [trail.report() for trail in self._trails if trail.id]
        self._trails = []
        return ended

    def reset(self) -> None:
        """Forget all that was seen, and count frames and vehicles from the start, as for another video."""
        self._trails = []
        self._ids = count(1)
        self._frame_numbers = count()
        self._observed_at = -math.inf
        self._frame_size = 0, 0

    def is_due(self, seconds: float) -> bool:
        """For this library's own use: whether a frame at this time is worth running the detector on."""
        if not 0 <= seconds - self._observed_at < self.detect_every - 1e-6:
            return True
        # Until its speed is known, a fast vehicle would be lost between two runs.
        return any(
            trail.detections < DETECTIONS_FOR_A_SPEED
            and trail.best_score >= SURE_SCORE
            and trail.motion.time == self._observed_at
            for trail in self._trails
        )

    def first_unreported_frame(self) -> float:
        """For this library's own use: the earliest frame that a track under way may yet report."""
        return min((trail.unreported_from[0] for trail in self._trails), default=math.inf)

    def observe(self, rgb: Pixels, seconds: float, number: int) -> list[Track]:
        """For this library's own use: run the detector on a frame, and return the tracks that end."""
        found = self.finder(rgb, MIN_SCORE)
        size = rgb.shape[1], rgb.shape[0]
        is_continuous = size == self._frame_size and 0 <= seconds - self._observed_at <= MAX_PAUSE_SECONDS
        ended = [] if is_continuous else self.finish()
        self._frame_size = size
        self._observed_at = seconds

        shots = _shots_of(rgb, found, number)
        unclaimed = self._continue_trails(shots, found, seconds)
        self._start_trails([shots[row] for row in unclaimed], found[unclaimed], seconds)
        return ended + self._reports(seconds)

    def _continue_trails(self, shots: list[Shot], found: BoxRows, seconds: float) -> list[int]:
        """Extend the trails that were detected again. Returns the rows of the other detections."""
        trails = self._trails
        expected = self._expected(trails, seconds)
        owners = {row: trails[place] for place, row in by_position(trails, expected, shots, found)}

        strays = [row for row in range(len(shots)) if row not in owners and found[row, 4] >= SURE_SCORE]
        missing = [
            trail
            for trail, area_in_view in zip(trails, areas(expected), strict=True)
            if trail.best_score >= SURE_SCORE
            and trail not in owners.values()
            and area_in_view >= MIN_SHARE_IN_VIEW * areas(trail.motion.box_at(seconds)[None])[0]
        ]
        stray_shots = [shots[row] for row in strays]
        for place, stray in by_appearance(missing, stray_shots, seconds, self._embed, RETURNED_COSINE):
            owners[strays[stray]] = missing[place]

        for row, trail in owners.items():
            trail.extend(shots[row], found[row, 4], seconds)
        newly_sure = [row for row, trail in sorted(owners.items()) if trail.is_sure and not trail.id]
        self._admit([owners[row] for row in newly_sure], [shots[row] for row in newly_sure], seconds)
        return [row for row in range(len(shots)) if row not in owners]

    def _admit(self, newcomers: list[Trail], shots: list[Shot], seconds: float) -> None:
        """Number each trail that has become sure, unless it only doubles a vehicle that has a number."""
        known = [trail for trail in self._trails if trail.id]
        doubles = {new: old for old, new in by_appearance(known, shots, seconds, self._embed, DOUBLE_COSINE)}
        for place, trail in enumerate(newcomers):
            if place in doubles:
                known[doubles[place]].absorb(trail)
                self._trails.remove(trail)
            else:
                trail.id = next(self._ids)

    def _start_trails(self, shots: list[Shot], found: BoxRows, seconds: float) -> None:
        known = self._expected([trail for trail in self._trails if trail.id], seconds)
        covered = shared_areas(found, known).max(1, initial=0) / areas(found)
        for shot, score, share in zip(shots, found[:, 4], covered, strict=True):
            if score >= SURE_SCORE or (score >= STARTING_SCORE and share < MAX_COVERED_TO_START):
                self._trails.append(Trail(shot, score, seconds))

    def _reports(self, seconds: float) -> list[Track]:
        """Drop the trails that are lost. Returns their tracks, and those that have lasted long."""
        tracks = []
        living = []
        for trail in self._trails:
            is_lost = seconds - trail.motion.time > (LOST_SECONDS if trail.id else LOST_SECONDS_IF_UNSURE)
            _, since = trail.unreported_from
            if trail.id and (is_lost or seconds - since >= REPORT_EVERY_SECONDS):
                tracks.append(trail.report())
            if not is_lost:
                living.append(trail)
        self._trails = living
        return tracks

    def _expected(self, trails: list[Trail], seconds: float) -> BoxRows:
        boxes = np.array([trail.motion.box_at(seconds) for trail in trails]).reshape(-1, 4)
        return clipped(boxes, *self._frame_size)

    def _embed(self, crops: list[Pixels]) -> Vectors:
        return self._small.embed(crops, color="rgb")

    @cached_property
    def _small(self) -> Embedder:
        return Embedder(None, self._device, self._threads)


def _shots_of(rgb: Pixels, found: BoxRows, number: int) -> list[Shot]:
    """A shot for each detection. Its quality grows with its size and score, and falls if it is not whole."""
    height, width, _ = rgb.shape
    shared = shared_areas(found, found)
    is_nearer = found[None, :, 3] > found[:, None, 3]  # its wheels are lower in the picture
    hidden = (shared * is_nearer).max(1, initial=0) / areas(found)
    touches_edge = (found[:, :2] < 2).any(1) | (found[:, 2:4] > (width - 2, height - 2)).any(1)
    qualities = np.sqrt(areas(found)) * found[:, 4] * (1.01 - hidden)
    qualities[touches_edge] *= CUT_OFF_QUALITY

    shots = []
    for box, quality in zip(found[:, :4], qualities.tolist(), strict=True):
        crop = np.asarray(crop_box(rgb, box.tolist(), nearest=True))
        shots.append(Shot(crop, number, box, quality, look_of(crop)))
    return shots
