"""Test sets from footage that no named model has trained on. Each is a function from a model to its mAP."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import av
import numpy as np

from vreid_infer import evaluate
from vreid_infer.pixels.boxes import crop_box
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.arrays import Pixels, Vectors

Embed = Callable[[Sequence[ImageInput]], Vectors]
Score = Callable[[Embed], float]
Ends = list[tuple[ImageInput, ImageInput]]

MIN_SIDE = 18
MAX_COVERED = 0.3
MIN_FRAMES_APART = 25
CAMERA_TRACKS = 300


def turntable(folder: Path) -> Score:
    """Each car's front, rear and two sides, each against all the other views of every car."""
    files = [car / f"{angle:03}.jpg" for car in sorted(folder.glob("*/")) for angle in (0, 90, 180, 270)]
    cars = [file.parent.name for file in files]
    views = range(len(files))

    def score(embed: Embed) -> float:
        vectors = embed(files)
        return evaluate(vectors, vectors, cars, cars, views, views).mAP

    return score


def track_ends(ends: Ends) -> Score:
    """Each track's first crop against every track's last."""
    firsts, lasts = map(list, zip(*ends, strict=True))
    tracks = range(len(ends))
    return lambda embed: evaluate(embed(firsts), embed(lasts), tracks, tracks).mAP


def folder_ends(tracks: Sequence[Path]) -> Ends:
    """The first and last crops in each track's folder."""
    return [(min(track.iterdir()), max(track.iterdir())) for track in tracks]


def camera_ends(camera: Path) -> Ends:
    """The ends of a fixed choice of the tracks that `recipes.mine_tracks` wrote for one camera."""
    tracks = sorted(camera.iterdir())
    random.Random(0).shuffle(tracks)
    return folder_ends(tracks[:CAMERA_TRACKS])


def junction_ends(folder: Path) -> Ends:
    """The first and last clear crops of the tracks in labelled-*.txt, where they are a second apart."""
    ends: Ends = []
    for labels in sorted(folder.glob("labelled-*.txt")):
        with av.open(str(labels.with_suffix(".mp4"))) as video:
            frames = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
        table = np.loadtxt(labels, delimiter=",")
        table = table[table[:, 0] <= len(frames)]
        numbers = table[:, 0].astype(int) - 1
        boxes = np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:6]])
        for track in np.unique(table[:, 1]):
            own = table[:, 1] == track
            clear = [
                row
                for row in np.flatnonzero(own)
                if _is_clear(boxes[row], boxes[(numbers == numbers[row]) & ~own], frames[0])
            ]
            if clear and numbers[clear[-1]] - numbers[clear[0]] >= MIN_FRAMES_APART:
                first, last = (
                    crop_box(frames[numbers[row]], boxes[row].tolist()) for row in (clear[0], clear[-1])
                )
                ends.append((first, last))
    return ends


def _is_clear(box: Vectors, others: Vectors, frame: Pixels) -> bool:
    height, width, _ = frame.shape
    sides = box[2:] - box[:2]
    is_inside = box[:2].min() >= 1 and box[2] <= width - 1 and box[3] <= height - 1
    covered = (np.minimum(others[:, 2:], box[2:]) - np.maximum(others[:, :2], box[:2])).clip(0).prod(1)
    return bool(is_inside and sides.min() >= MIN_SIDE and covered.max(initial=0) < MAX_COVERED * sides.prod())
