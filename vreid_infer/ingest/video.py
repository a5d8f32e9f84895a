"""Indexes a video: one item for each track, committed as it ends, so that an interrupted run resumes."""

import logging
import math
import time
from collections.abc import Iterator

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import IndexCounts, Progress
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.keys import track_key
from vreid_infer.ingest.recording import Frame
from vreid_infer.ingest.track_pooling import PooledTrack, pool_tracks
from vreid_infer.ingest.video_plan import VideoPlan, plan_video
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.support.arrays import unit_rows
from vreid_infer.support.errors import InputError

COMMIT_EVERY_SECONDS = 1.0

log = logging.getLogger(__name__)


def index_video(
    gallery: Gallery,
    embedder: Embedder,
    footage: Footage,
    camera: str | None = None,
    start: float | None = None,
    progress: Progress = lambda count: None,
) -> IndexCounts:
    """Store each track as PATH#ID, and embed only those that are new or whose boxes have changed.

    Without `camera` or `start` (in POSIX seconds), what the gallery knows of this video holds. Failing that,
    the camera is the video's name, and the video ends at its file's modification time.
    """
    counts = IndexCounts()
    plan = plan_video(gallery, footage, camera, start, counts)
    if plan is None:
        return counts

    def frames() -> Iterator[Frame]:
        for frame in footage.recording.frames(footage.timeline):
            yield frame
            progress(1)

    unseen = {track: footage.tracks[track] for track in plan.to_embed}
    ended: list[PooledTrack] = []
    committed_at = -math.inf
    try:
        for pooled in pool_tracks(embedder, frames(), dict(unseen)) if unseen else ():
            ended.append(pooled)
            del unseen[pooled.track]
            if time.monotonic() - committed_at >= COMMIT_EVERY_SECONDS:
                _commit(gallery, footage, plan, ended, counts)
                committed_at = time.monotonic()
    finally:  # even after an interrupt
        _commit(gallery, footage, plan, ended, counts)

    if unseen and len(unseen) == len(footage.tracks):
        raise InputError(f"{footage.tracks_file}: none of its boxes lies inside the frames of {footage.path}")
    counts.unreadable += [
        f"{track_key(footage.path, track)}: no frame shows any of its boxes" for track in unseen
    ]
    if damaged := footage.recording.damaged_frames:
        counts.notes.append(f"{footage.path}: went past {damaged} damaged frames")
    if plan.to_remove:  # last, so that a failure loses nothing
        with gallery.records(write=True, erasing=True) as records:
            counts.removed += records.remove(plan.to_remove)
    return counts


def _commit(
    gallery: Gallery, footage: Footage, plan: VideoPlan, ended: list[PooledTrack], counts: IndexCounts
) -> None:
    """Store the tracks, and empty their list."""
    if not ended:
        return
    items = []
    for pooled in ended:
        stamp = footage.stamp_of(footage.digest_of(pooled.track), plan.start)
        key = track_key(footage.path, pooled.track)
        items.append(Item(key, plan.camera, plan.start + pooled.seconds, stamp))
    units = unit_rows([pooled.vector for pooled in ended], "the pooled vectors")
    pictures = [pooled.picture for pooled in ended]
    ended.clear()
    with gallery.records(write=True) as records:
        replaced = records.remove([item.key for item in items])
        records.add(units, items, pictures)
    counts.replaced += replaced
    counts.added += len(items) - replaced
    log.debug("committed %d tracks", len(items))
