"""From a video and its track file to a gallery, beside the same work by hand in OpenCV."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.commands import VREID, launch, print_cost
from benchmarks.identity import read_mot
from benchmarks.options import Options
from benchmarks.timing import THREADS, compare
from benchmarks.video import at_1080p
from vreid_infer import Embedder, Gallery
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.video import index_footage
from vreid_infer.pixels.overlaps import BoxRows


def by_hand(video: Path, rows: BoxRows, embedder: Embedder, turn: int) -> None:
    """Each track's mean vector over these rows of frame, id and corners. It keeps no crops."""
    capture = cv2.VideoCapture(str(video))
    sums = {}
    number = 0
    while capture.grab():
        number += 1
        if len(shown := rows[rows[:, 0] == number]):
            vectors = embedder.get_features(shown[:, 2:], capture.retrieve()[1])
            for track, vector in zip(shown[:, 1], vectors, strict=True):
                sums[track] = sums.get(track, 0) + vector
    Gallery().add(list(sums.values()), map(str, sums))


def sixteen_of_each(rows: BoxRows) -> BoxRows:
    tracks = [rows[rows[:, 1] == track] for track in np.unique(rows[:, 1])]
    return np.vstack([own[np.unique(np.linspace(0, len(own) - 1, 16).round().astype(int))] for own in tracks])


def ours(video: Path, tracks: Path, embedder: Embedder, turn: int) -> None:
    index_footage(Gallery(), embedder, Footage(video, tracks))


def run(options: Options) -> None:
    clip = options.source.absolute().parent / "junction/labelled-1.mp4"
    if not clip.exists():
        return print("skipped: put the folder junction beside the crops")
    embedder = Embedder(None, "cpu", THREADS)
    sizes = {
        "352x288": (clip, read_mot(clip.with_suffix(".txt"))),
        "1920x1080": at_1080p(clip, options.scratch),
    }
    for size, (video, rows) in sizes.items():
        tracks = options.scratch / f"{size}.txt"
        np.savetxt(tracks, np.column_stack([rows[:, :4], rows[:, 4:] - rows[:, 2:4]]), "%g", ",")
        candidates = {
            "ours": partial(ours, video, tracks, embedder),
            "by hand, 16 boxes of each track": partial(by_hand, video, sixteen_of_each(rows), embedder),
            "by hand, every box": partial(by_hand, video, rows, embedder),
        }
        compare(f"{len(rows):,} boxes at {size}", candidates, *options.turns(3, 1))
        arguments = "index", video, "--tracks", tracks, "-o", size
        print_cost("vreid index --tracks", *launch(VREID, *arguments, folder=options.scratch))
