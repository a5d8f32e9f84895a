"""Embeds a video's tracks: one pooled vector and a few crops for each, as soon as it has ended."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.crops import encoded, weight_of
from vreid_infer.ingest.recording import Frame
from vreid_infer.ingest.tracking.shots import Shot, look_of, with_shot
from vreid_infer.ingest.tracks import Track
from vreid_infer.pixels.boxes import crop_box
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import load
from vreid_infer.pixels.overlaps import BoxRows, stay_in_place
from vreid_infer.retrieval.storage.detail_table import Details, box_of
from vreid_infer.support.arrays import Pixels, Vectors

CROPS_PER_TRACK = 16


@dataclass
class PooledTrack:
    """What has been seen of one track. Its times are seconds from the video's start."""

    track: int
    start: float
    end: float
    vector: Vectors  # the weighted sum of its crops' vectors
    shots: list[Shot]

    def details(self, boxes: BoxRows) -> Details:
        """What a gallery keeps of it beside its vector, given all its boxes."""
        best = self.shots[0]
        crops = [encoded(shot.crop) for shot in self.shots]
        return Details(self.end, None, best.frame, box_of(best.box), stay_in_place(boxes), crops)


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
        for track, frame, box, crop, is_last in crops_of_tracks(frames, tracks):
            if track not in under_way:
                under_way[track] = PooledTrack(
                    track, frame.seconds, 0, np.zeros(embedder.info.dim, np.float32), []
                )
            pooled = under_way[track]
            pooled.end = frame.seconds
            if crop is not None:
                weight = weight_of(crop)
                pooled.shots = with_shot(pooled.shots, Shot(crop, frame.number, box, weight, look_of(crop)))
                awaited.append((pooled, weight))
                yield crop
            if is_last:
                awaited.append((under_way.pop(track), None))

    def ended() -> Iterator[PooledTrack]:
        while awaited and awaited[0][1] is None:
            pooled, _ = awaited.popleft()
            if pooled.shots:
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
) -> Iterator[tuple[int, Frame, BoxRows, Pixels | None, bool]]:
    """For each box in frame order: its track, frame and corners, its crop if any, and whether it is the last.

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
            yield int(owners[row]), frame, boxes[row], crop, bool(is_last[row])
            row = next(rows, None)
        if row is None:
            return
