"""Stores a video's tracks about once a second, so that an interrupted run keeps what it has found."""

import logging
import math
import time
from typing import NamedTuple

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.clip import Clip
from vreid_infer.ingest.counts import IndexCounts
from vreid_infer.ingest.crops import pooled_vectors, store_pooled
from vreid_infer.ingest.keys import track_key
from vreid_infer.ingest.video_plan import VideoPlan
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.arrays import Vectors

COMMIT_EVERY_SECONDS = 1.0

log = logging.getLogger(__name__)


class _Waiting(NamedTuple):
    item: Item
    details: Details
    vector: Vectors | None


class TrackWriter:
    """Carries out a plan. Leaving its `with` block stores what is waiting, even after an interrupt."""

    def __init__(self, gallery: Gallery, embedder: Embedder, clip: Clip, plan: VideoPlan) -> None:
        self._gallery = gallery
        self._embedder = embedder
        self._clip = clip
        self._plan = plan
        self._outcomes: dict[int, str] = {}  # for each track that was met, a field of IndexCounts
        self._waiting: dict[int, _Waiting] = {}
        self._committed_at = -math.inf

    @property
    def stored(self) -> int:
        """How many of the tracks that it has met are in the gallery."""
        return sum(outcome != "expired" for outcome in self._outcomes.values())

    def needs(self, track: int, digest: str, end: float) -> bool:
        """Whether to write a track that ends so many seconds in. Not if it is stored as it is, or too old."""
        if self._plan.start + end < self._plan.expired_before:
            self._outcomes[track] = "expired"
        elif self._plan.digests.get(track) == digest:
            self._outcomes[track] = self._plan.outcomes[track]
        else:
            self._plan.digests.pop(track, None)  # a long track comes again, and must then be written too
            return True
        return False

    def write(self, track: int, digest: str, start: float, details: Details, vector: Vectors | None) -> None:
        """Queue a track. Its start and end count from the video's. Without a vector, its crops give one."""
        plan = self._plan
        stamp = self._clip.stamp_of(digest, plan.start)
        item = Item(track_key(self._clip.path, track), plan.camera, plan.start + start, stamp)
        details = details._replace(end=plan.start + (details.end or 0))
        self._waiting[track] = _Waiting(item, details, vector)
        self._outcomes[track] = "replaced" if track in plan.outcomes else "added"
        if time.monotonic() - self._committed_at >= COMMIT_EVERY_SECONDS:
            self._commit()

    def finish(self, counts: IndexCounts, stale: list[int]) -> None:
        """Count the tracks, and erase those that are `stale`. That comes last, so a failure loses nothing."""
        counts.tally(self._outcomes.values())
        if damaged := self._clip.recording.damaged_frames:
            counts.notes.append(f"{self._clip.path}: went past {damaged} damaged frames")
        if stale:
            with self._gallery.records(write=True, erasing=True) as records:
                counts.removed += records.remove([track_key(self._clip.path, track) for track in stale])

    def __enter__(self) -> "TrackWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self._commit()

    def _commit(self) -> None:
        if not self._waiting:
            return
        items, details, vectors = zip(*self._waiting.values(), strict=True)
        self._waiting = {}
        has_vectors = vectors[0] is not None
        pooled = vectors if has_vectors else pooled_vectors(self._embedder, [one.crops for one in details])
        store_pooled(self._gallery, pooled, items, details)
        self._committed_at = time.monotonic()
        log.debug("committed %d tracks", len(items))
