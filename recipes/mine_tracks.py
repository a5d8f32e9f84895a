"""Cuts model-labelled tracks out of CCTV clips: VIDEOS/CAMERA/**.mp4 becomes OUT/CAMERA/TRACK/FRAME.png.

A track that changes vehicle teaches the wrong thing, while one that breaks in two costs little. So a track
ends at the first doubt, and only its clear crops are kept.
"""

import argparse
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from recipes.detection import Detector
from vreid_infer.pixels.boxes import crop_box
from vreid_infer.pixels.overlaps import areas, overlaps, shared_areas
from vreid_infer.support.arrays import Pixels, Vectors

FRAME_STEP = 4
STARTING_SCORE = 0.3
MIN_OVERLAP = 0.3  # of a box with where its track was heading
MIN_LIKENESS = 0.55  # the correlation of consecutive crops
MAX_MISSES = 2
MIN_SIDE = 16
MAX_COVERED = 0.35  # of a clear crop, by another box
MIN_TRAVEL = 0.8  # in the vehicle's own lengths; a parked one would recur in every clip under a new id
MIN_CROPS = 4
MAX_CROPS = 8


@dataclass
class _Track:
    box: Vectors
    look: Vectors
    velocity: Vectors = field(default_factory=lambda: np.zeros(4, np.float32))
    misses: int = 0
    clear: list[tuple[int, Vectors, Pixels]] = field(default_factory=list)  # frame, box and crop

    def expected_box(self) -> Vectors:
        return self.box + (self.misses + 1) * self.velocity

    def move_to(self, box: Vectors, look: Vectors) -> None:
        self.velocity[:] = (self.velocity + (box - self.box) / (self.misses + 1)) / 2
        self.box = box
        self.look = look
        self.misses = 0

    def is_useful(self) -> bool:
        if len(self.clear) < MIN_CROPS:
            return False
        ends = np.array([self.clear[0][1], self.clear[-1][1]]).reshape(2, 2, 2)
        travel = np.linalg.norm(np.diff(ends.mean(1), axis=0))
        return bool(travel >= MIN_TRAVEL * np.diff(ends, axis=1).mean())


def frames_of(video: Path) -> Iterator[Pixels]:
    """Every fourth frame as BGR, up to the end or the first damage."""
    try:
        with av.open(str(video)) as container:
            for frame in islice(container.decode(video=0), 0, None, FRAME_STEP):
                yield np.asarray(frame.to_ndarray(format="bgr24"), np.uint8)
    except av.FFmpegError:
        return


def write_tracks(detected: Iterable[tuple[Pixels, Vectors]], folder: Path, clip: str) -> None:
    """Follow the (N, 5) detections of a clip's frames, and write a folder of crops for each useful track."""
    for number, track in enumerate(filter(_Track.is_useful, _follow(detected))):
        home = folder / f"{folder.name}_{clip}_{number}"
        home.mkdir(parents=True, exist_ok=True)
        for place in np.linspace(0, len(track.clear) - 1, min(MAX_CROPS, len(track.clear))).round():
            frame, _, crop = track.clear[int(place)]
            cv2.imwrite(str(home / f"{frame * FRAME_STEP:04}.png"), crop)


def _follow(detected: Iterable[tuple[Pixels, Vectors]]) -> list[_Track]:
    tracks: list[_Track] = []
    for number, (frame, found) in enumerate(detected):
        boxes = found[:, :4]
        crops = [np.asarray(crop_box(frame, box, nearest=True)) for box in boxes.tolist()]
        looks = [_look_of(crop) for crop in crops]
        live = [track for track in tracks if track.misses <= MAX_MISSES]
        owners = _assign(live, boxes, looks)
        for track in live:
            track.misses += all(track is not owner for owner in owners.values())

        for row, box in enumerate(boxes):
            if row in owners:
                owners[row].move_to(box, looks[row])
            elif found[row, 4] >= STARTING_SCORE:
                owners[row] = _Track(box, looks[row])
                tracks.append(owners[row])
            if row in owners and _is_clear(row, boxes, frame):
                owners[row].clear.append((number, box, crops[row].copy()))
    return tracks


def _assign(tracks: list[_Track], boxes: Vectors, looks: list[Vectors]) -> dict[int, _Track]:
    """The track that each box continues, by the box's row."""
    if not tracks or not looks:
        return {}
    expected = np.array([track.expected_box() for track in tracks])
    overlap = overlaps(expected.astype(float), boxes.astype(float))
    likeness = np.array([track.look for track in tracks]) @ np.array(looks).T
    merit = (overlap + likeness) * (overlap >= MIN_OVERLAP) * (likeness >= MIN_LIKENESS)
    pairs = zip(*linear_sum_assignment(merit, maximize=True), strict=True)
    return {int(row): tracks[track] for track, row in pairs if merit[track, row]}


def _look_of(crop: Pixels) -> Vectors:
    tiny = cv2.resize(crop, (8, 8), interpolation=cv2.INTER_AREA).astype(np.float32).ravel()
    tiny -= tiny.mean()
    return np.asarray(tiny / (np.linalg.norm(tiny) + 1e-6))


def _is_clear(row: int, boxes: Vectors, frame: Pixels) -> bool:
    box = boxes[row]
    is_inside = box[:2].min() > 1 and box[2] < frame.shape[1] - 1 and box[3] < frame.shape[0] - 1
    own, others = box[None].astype(float), np.delete(boxes, row, 0).astype(float)
    covered = shared_areas(own, others).max(initial=0) / areas(own)[0]
    return bool(is_inside and (box[2:] - box[:2]).min() >= MIN_SIDE and covered <= MAX_COVERED)


def main() -> None:
    """Mine every clip once, however many copies of it there are."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path)
    parser.add_argument("detector", type=Path, help="YOLOX at 416 pixels, as ONNX")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    detect = Detector(args.detector)
    clips = {hashlib.sha256(clip.read_bytes()).digest(): clip for clip in sorted(args.videos.rglob("*.mp4"))}
    for clip in tqdm(clips.values()):
        camera = clip.relative_to(args.videos).parts[0]
        write_tracks(((frame, detect(frame)) for frame in frames_of(clip)), args.out / camera, clip.stem)


if __name__ == "__main__":
    main()
