"""Indexes a video: one pooled vector and one thumbnail for each track."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.indexing import Outcome, stamp_of
from vreid_infer.ingest.tracks import Sighting, read_tracks
from vreid_infer.pixels.boxes import crop_boxes
from vreid_infer.pixels.images import ImageError, thumbnail
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError

CROPS_PER_TRACK = 16


class Footage:
    """A video and its tracks, both checked. By default it ends at its file's modification time."""

    def __init__(
        self,
        video: Path,
        tracks_file: Path,
        camera: str | None = None,
        start: float | None = None,
        first_frame: int = 1,
    ) -> None:
        self.video, self.tracks_file, self.camera = video, tracks_file, camera or video.stem
        self.tracks, self.path = read_tracks(tracks_file, first_frame), os.path.abspath(video)
        self.stamp = (
            f"{stamp_of(video.stat())} {stamp_of(tracks_file.stat())} {self.camera} {start} {first_frame}"
        )
        with self.opened() as capture:
            self.rate, frames = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.start = video.stat().st_mtime - frames / self.rate if start is None else start

    @contextmanager
    def opened(self) -> Iterator[cv2.VideoCapture]:
        capture = cv2.VideoCapture(self.path)
        try:
            if not capture.isOpened() or not capture.get(cv2.CAP_PROP_FPS) > 0:
                raise InputError(f"{self.video}: expected a video that OpenCV can read. Convert it to MP4.")
            yield capture
        finally:
            capture.release()


def index_video(
    gallery: Gallery,
    embedder: Embedder,
    footage: Footage,
    progress: Callable[[int], object] = lambda count: None,
) -> Outcome:
    """Store each track as PATH#ID, replacing what an earlier run stored for this video."""
    path, tracks, stamp = footage.path, footage.tracks, footage.stamp
    earlier = {item.key: item.stamp for item in gallery.items() if item.key.rpartition("#")[0] == path}
    if set(earlier.values()) == {stamp}:
        return Outcome(unchanged=len(earlier))
    with footage.opened() as capture:
        sums, pictures = _pool(embedder, _crops(capture, tracks, footage.video, progress))
    if not sums:
        raise InputError(
            f"{footage.tracks_file}: none of its boxes lies inside the frames of {footage.video}"
        )
    keys = {track: f"{path}#{track}" for track in tracks if track in sums}
    times = [footage.start + tracks[track][0].frame / footage.rate for track in keys]
    vectors, thumbnails = [sums[track] for track in keys], [pictures[track] for track in keys]
    gallery.add(
        vectors, keys.values(), footage.camera, times, stamps=stamp, thumbnails=thumbnails, replace=True
    )
    gallery.remove(earlier.keys() - keys.values())  # last, so that a failed add loses nothing
    replaced = len(earlier.keys() & keys.values())
    outside = [Path(f"{path}#{track}") for track in tracks if track not in sums]
    return Outcome(len(keys) - replaced, replaced, 0, outside)


def _crops(
    capture: cv2.VideoCapture,
    tracks: dict[int, list[Sighting]],
    video: Path,
    progress: Callable[[int], object],
) -> Iterator[tuple[int, Pixels]]:
    """Evenly spread crops of each track, in frame order. Other frames are never converted to pixels."""
    wanted = defaultdict(list)
    for track, seen in tracks.items():
        for n in np.linspace(0, len(seen) - 1, min(len(seen), CROPS_PER_TRACK)).round().astype(int).tolist():
            wanted[seen[n].frame].append((track, seen[n].box))
    for number in range(max(wanted) + 1):
        if not capture.grab():
            raise InputError(
                f"{video}: ends after {number} frames, but its tracks need {max(wanted) + 1}. "
                "Check that they belong together, and that the video is whole."
            )
        if number in wanted:
            owners, boxes = zip(*wanted[number], strict=True)
            crops = crop_boxes(np.asarray(capture.retrieve()[1], np.uint8), boxes)
            yield from (
                (t, crop) for t, crop in zip(owners, crops, strict=True) if not isinstance(crop, ImageError)
            )
        progress(1)


def _pool(
    embedder: Embedder, crops: Iterator[tuple[int, Pixels]]
) -> tuple[dict[int, np.typing.NDArray[np.float64]], dict[int, bytes]]:
    """Each track's sum of vectors, weighted by size to discount slivers, and its largest crop."""
    waiting: deque[tuple[int, int]] = deque()
    sums: dict[int, np.typing.NDArray[np.float64]] = defaultdict(lambda: np.zeros(embedder.info.dim))
    largest: dict[int, int] = defaultdict(int)
    pictures = {}

    def feed() -> Iterator[Pixels]:  # runs on this thread while the embedder's lanes work
        for track, crop in crops:
            area = crop.shape[0] * crop.shape[1]
            if area > largest[track]:
                largest[track], pictures[track] = area, thumbnail(crop)
            waiting.append((track, area))
            yield crop

    for block in embedder.embed_stream(feed()):
        for vector in block:
            track, area = waiting.popleft()
            sums[track] += area**0.5 * vector
    return sums, pictures
