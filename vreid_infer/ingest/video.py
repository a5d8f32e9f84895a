"""Indexes a video: one pooled vector and one thumbnail for each track."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.tracks import Sighting, read_tracks
from vreid_infer.ingest.update import IndexCounts, Progress, stamp_of
from vreid_infer.pixels.boxes import crop_boxes
from vreid_infer.pixels.images import ImageError, load, rgb_view, thumbnail
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.errors import InputError

CROPS_PER_TRACK = 16


class Footage:
    """A video and its tracks, both checked.

    `camera` is by default the video's name. `start` is in POSIX seconds; by default the video ends at its
    file's modification time. `first_frame` is the track file's number for the first frame.
    """

    def __init__(
        self,
        video: Path,
        tracks_file: Path,
        camera: str | None = None,
        start: float | None = None,
        first_frame: int = 1,
    ) -> None:
        self.video = video
        self.path = os.path.abspath(video)
        self.tracks_file = tracks_file
        self.tracks = read_tracks(tracks_file, first_frame)
        self.camera = camera or video.stem
        self.stamp = (
            f"{stamp_of(video.stat())} {stamp_of(tracks_file.stat())} {self.camera} {start} {first_frame}"
        )
        with self.opened() as capture:
            self.rate = capture.get(cv2.CAP_PROP_FPS)
            seconds = capture.get(cv2.CAP_PROP_FRAME_COUNT) / self.rate
        self.start = video.stat().st_mtime - seconds if start is None else start

    @contextmanager
    def opened(self) -> Iterator[cv2.VideoCapture]:
        """Yield the video, ready to read its first frame."""
        capture = cv2.VideoCapture(self.path)
        try:
            if not capture.isOpened() or not capture.get(cv2.CAP_PROP_FPS) > 0:
                raise InputError(f"{self.video}: expected a video that OpenCV can read. Convert it to MP4.")
            yield capture
        finally:
            capture.release()

    def key_of(self, track: int) -> str:
        """A track's key in a gallery."""
        return f"{self.path}#{track}"

    def time_of(self, track: int) -> float:
        """When a track is first seen, in POSIX seconds."""
        return self.start + self.tracks[track][0].frame / self.rate


@dataclass
class _PooledTrack:
    vector: NDArray[np.float64]  # the weighted sum so far
    largest_area: int = 0
    picture: bytes = b""  # of the largest crop


def index_video(
    gallery: Gallery, embedder: Embedder, footage: Footage, progress: Progress = lambda count: None
) -> IndexCounts:
    """Store each track as PATH#ID, replacing what an earlier run stored for this video."""
    earlier = [item for item in gallery.items() if item.key.rpartition("#")[0] == footage.path]
    if {item.stamp for item in earlier} == {footage.stamp}:
        return IndexCounts(unchanged=len(earlier))

    with footage.opened() as capture:
        pooled = _pool(embedder, _crops(capture, footage, progress))
    if not pooled:
        raise InputError(
            f"{footage.tracks_file}: none of its boxes lies inside the frames of {footage.video}"
        )

    seen = [track for track in footage.tracks if track in pooled]
    keys = [footage.key_of(track) for track in seen]
    gallery.add(
        [pooled[track].vector for track in seen],
        keys,
        cameras=footage.camera,
        times=[footage.time_of(track) for track in seen],
        stamps=footage.stamp,
        thumbnails=[pooled[track].picture for track in seen],
        replace=True,
    )
    earlier_keys = {item.key for item in earlier}
    gallery.remove(earlier_keys.difference(keys))  # last, so that a failed add loses nothing

    replaced = len(earlier_keys.intersection(keys))
    outside = [Path(footage.key_of(track)) for track in footage.tracks if track not in pooled]
    return IndexCounts(added=len(keys) - replaced, replaced=replaced, unreadable=outside)


def _crops(capture: cv2.VideoCapture, footage: Footage, progress: Progress) -> Iterator[tuple[int, Pixels]]:
    """Evenly spread RGB crops of each track, in frame order. Other frames are never converted to pixels."""
    wanted: dict[int, dict[int, Sighting]] = defaultdict(dict)  # by frame, then by track
    for track, sightings in footage.tracks.items():
        for sighting in _evenly_spread(sightings):
            wanted[sighting.frame][track] = sighting

    frames_needed = max(wanted) + 1
    for number in range(frames_needed):
        if not capture.grab():
            raise InputError(
                f"{footage.video}: ends after {number} frames, but its tracks need {frames_needed}. "
                "Check that they belong together, and that the video is whole."
            )
        if number in wanted:
            frame = load(rgb_view(capture.retrieve()[1], "bgr"))
            crops = crop_boxes(frame, [sighting.box for sighting in wanted[number].values()])
            for track, crop in zip(wanted[number], crops, strict=True):
                if not isinstance(crop, ImageError):
                    yield track, crop
        progress(1)


def _evenly_spread(sightings: list[Sighting]) -> list[Sighting]:
    places = np.linspace(0, len(sightings) - 1, min(len(sightings), CROPS_PER_TRACK))
    return [sightings[round(place)] for place in places.tolist()]


def _pool(embedder: Embedder, crops: Iterator[tuple[int, Pixels]]) -> dict[int, _PooledTrack]:
    """Each track's sum of vectors, weighted by size to discount slivers, and its largest crop."""
    pooled: dict[int, _PooledTrack] = defaultdict(lambda: _PooledTrack(np.zeros(embedder.info.dim)))
    being_embedded: deque[tuple[_PooledTrack, int]] = deque()

    def feed() -> Iterator[Pixels]:  # runs on this thread while the embedder's lanes work
        for number, crop in crops:
            track = pooled[number]
            area = crop.shape[0] * crop.shape[1]
            if area > track.largest_area:
                track.largest_area = area
                track.picture = thumbnail(crop)
            being_embedded.append((track, area))
            yield crop

    for block in embedder.embed_stream(feed(), color="rgb"):
        for vector in block:
            track, area = being_embedded.popleft()
            track.vector += area**0.5 * vector
    return pooled
