"""One vehicle while it is being followed, and the record of it that is handed out."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vreid_infer.ingest.tracking.motion import Motion
from vreid_infer.ingest.tracking.shots import Shot, with_shot
from vreid_infer.pixels.overlaps import BoxRows, stay_in_place
from vreid_infer.support.arrays import Indices, Pixels, Vectors

SURE_SCORE = 0.4
MIN_DETECTIONS = 2
SURE_SCORE_IF_MOVING = 0.25  # what a detector mistakes for a vehicle mostly stands still
MIN_DETECTIONS_IF_MOVING = 5
KEPT_WHILE_UNSURE = 100  # detections; a road sign may score low for ever


@dataclass(frozen=True)
class Track:
    """A vehicle that a `Tracker` has followed.

    One that stays in view is also handed out every five minutes, with the rows that are new since then.

    Attributes:
        id: Its number, from 1, which one tracker never gives twice.
        start: When it was first seen, on the clock of `Tracker.update`.
        end: When it was last seen.
        frames: (N,) consecutive frame numbers, from 0.
        boxes: (N, 4) corners x1, y1, x2, y2, interpolated where it was not detected.
        scores: (N,) scores of the detector, likewise.
        crops: Its best and most different views, the best first: up to four RGB arrays.
        best_frame: The frame of the first crop.
        best_box: That crop's corners.
        is_still: Whether it has stayed in one place so far.
    """

    id: int
    start: float
    end: float
    frames: Indices
    boxes: BoxRows
    scores: BoxRows
    crops: list[Pixels]
    best_frame: int
    best_box: BoxRows
    is_still: bool


class _Step(NamedTuple):
    frame: int
    time: float
    row: BoxRows  # corners and score


class Trail:
    """The detections that are taken for one vehicle. It gets an `id` once it is sure to be one."""

    def __init__(self, shot: Shot, score: float, time: float) -> None:
        self.id = 0
        self.motion = Motion(shot.box, time)
        self.detections = 0
        self.best_score = 0.0
        self.look: Vectors = shot.look
        self.shots: list[Shot] = []
        self._steps: deque[_Step] = deque()
        self._first_box = shot.box
        self._is_still = True
        self._start: float | None = None  # set by the first report
        self._record(shot, score, time)

    @property
    def is_sure(self) -> bool:
        """Whether the detections are enough for a vehicle."""
        if self.best_score >= SURE_SCORE:
            return self.detections >= MIN_DETECTIONS
        has_travelled = not self._is_still and self.detections >= MIN_DETECTIONS_IF_MOVING
        return has_travelled and self.best_score >= SURE_SCORE_IF_MOVING

    @property
    def unreported_from(self) -> tuple[int, float]:
        """The frame and the time at which the next report will begin."""
        return self._steps[0][:2]

    def extend(self, shot: Shot, score: float, time: float) -> None:
        """Take in a later detection."""
        self.motion.correct(shot.box, time)
        # By the filtered box, since one wrong detection is no journey.
        self._is_still = self._is_still and stay_in_place(
            np.array([self._first_box, self.motion.box_at(time)])
        )
        self._record(shot, score, time)
        if not self.id and len(self._steps) > KEPT_WHILE_UNSURE:
            self._steps.popleft()

    def absorb(self, double: "Trail") -> None:
        """Go on from where a trail of the same vehicle is, if that one has seen it since."""
        if later := [step for step in double._steps if step.time > self.motion.time]:
            self._steps += later
            self.motion = double.motion
            self.look = double.look

    def report(self) -> Track:
        """The track so far. Its rows are then forgotten."""
        known_frames, times, rows = zip(*self._steps, strict=True)
        is_first = self._start is None
        self._start = times[0] if self._start is None else self._start
        frames = np.arange(known_frames[0] + (not is_first), known_frames[-1] + 1)
        table = np.column_stack([np.interp(frames, known_frames, column) for column in np.transpose(rows)])
        self._steps = deque([self._steps[-1]])  # to interpolate from
        best = self.shots[0]
        crops = [shot.crop for shot in self.shots]
        return Track(
            self.id,
            self._start,
            times[-1],
            frames,
            table[:, :4],
            table[:, 4],
            crops,
            best.frame,
            best.box,
            self._is_still,
        )

    def _record(self, shot: Shot, score: float, time: float) -> None:
        self.detections += 1
        self.best_score = max(self.best_score, score)
        self.look = shot.look
        self.shots = with_shot(self.shots, shot)
        self._steps.append(_Step(shot.frame, time, np.append(shot.box, score)))
