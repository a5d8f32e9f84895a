"""Embeds a video's tracks: one pooled vector and one thumbnail for each, as soon as it has ended."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.recording import Frame
from vreid_infer.ingest.tracks import Track
from vreid_infer.pixels.boxes import crop_box
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import load, thumbnail
from vreid_infer.support.arrays import Pixels

CROPS_PER_TRACK = 16


@dataclass
class PooledTrack:
    """What has been seen of one track."""

    track: int
    seconds: float  # from the video's start to its first frame
    vector: NDArray[np.float64]  # the sum of its crops' vectors, weighted by size to discount slivers
    largest_area: int = 0
    picture: bytes = b""  # of the largest crop


def evenly_spread(track: Track) -> Track:
    """The boxes of a track that are embedded, its first and its last among them."""
    count = len(track.frames)
    chosen = np.rint(np.linspace(0, count - 1, min(count, CROPS_PER_TRACK))).astype(int)
    return Track(track.frames[chosen], track.boxes[chosen])


def pool_tracks(
    embedder: Embedder, frames: Iterable[Frame], tracks: Mapping[int, Track]
) -> Iterator[PooledTrack]:
    """Yield each track once all its boxes are embedded. One that gives no crop is left out."""
    under_way: dict[int, PooledTrack] = {}
    # In the order of the vectors to come: a track with its crop's weight, or with None where it ends.
    awaited: deque[tuple[PooledTrack, float | None]] = deque()

    def crops() -> Iterator[Pixels]:  # runs on this thread while the embedder's lanes work
        for track, seconds, crop, is_last in crops_of_tracks(frames, tracks):
            if track not in under_way:
                under_way[track] = PooledTrack(track, seconds, np.zeros(embedder.info.dim))
            pooled = under_way[track]
            if crop is not None:
                area = crop.shape[0] * crop.shape[1]
                if area > pooled.largest_area:
                    pooled.largest_area = area
                    pooled.picture = thumbnail(crop)
                awaited.append((pooled, area**0.5))
                yield crop
            if is_last:
                awaited.append((under_way.pop(track), None))

    def ended() -> Iterator[PooledTrack]:
        while awaited and awaited[0][1] is None:
            pooled, _ = awaited.popleft()
            if pooled.largest_area:
                yield pooled

    for block in embedder.embed_stream(crops(), color="rgb"):
        for vector in block:
            yield from ended()
            pooled, weight = awaited.popleft()
            pooled.vector += weight * vector
        yield from ended()
    awaited.extend((pooled, None) for pooled in under_way.values())  # where the video ends early
    yield from ended()


def crops_of_tracks(
    frames: Iterable[Frame], tracks: Mapping[int, Track]
) -> Iterator[tuple[int, float, Pixels | None, bool]]:
    """For each box in frame order: its track, its time, its crop if it has one, and whether it is the last.

    Frames without a box are never converted to pixels, and those after the last are not decoded.
    """
    owners = np.repeat(list(tracks), [len(track.frames) for track in tracks.values()])
    numbers = np.concatenate([track.frames for track in tracks.values()])
    boxes = np.concatenate([track.boxes for track in tracks.values()])
    is_last = np.append(owners[1:] != owners[:-1], True)
    rows = iter(np.argsort(numbers, kind="stable"))
    row = next(rows, None)
    for frame in frames:
        pixels = None
        while row is not None and numbers[row] <= frame.number:
            crop = None
            # If a box's own frame was lost, the next will do, since little moves between them.
            if frame.number - numbers[row] <= 1:
                pixels = load(frame.pixels()) if pixels is None else pixels
                found = crop_box(pixels, boxes[row].tolist())
                crop = None if isinstance(found, ImageError) else found
            yield int(owners[row]), frame.seconds, crop, bool(is_last[row])
            row = next(rows, None)
        if row is None:
            return
