"""Indexes a video whose tracks are given: one item for each."""

from collections.abc import Iterator

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.counts import IndexCounts, Progress
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.keys import track_key
from vreid_infer.ingest.recording import Frame
from vreid_infer.ingest.track_pooling import pool_tracks
from vreid_infer.ingest.track_writer import TrackWriter
from vreid_infer.ingest.video_plan import StoredTracks, plan_video
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.errors import InputError


def index_footage(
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
    digests = {track: footage.digest_of(track) for track in footage.tracks}

    def is_whole(known: StoredTracks) -> bool:
        return digests == {track: stored.stamp.boxes for track, stored in known.items()}

    def frames() -> Iterator[Frame]:
        for frame in footage.recording.frames(footage.timeline):
            yield frame
            progress(1)

    counts = IndexCounts()
    plan = plan_video(gallery, footage, camera, start, is_whole, counts)
    if plan is None:
        return counts

    with TrackWriter(gallery, embedder, footage, plan) as writer:
        unseen = {
            number: track
            for number, track in footage.tracks.items()
            if writer.needs(number, digests[number], footage.timeline.seconds_at(track.frames[-1]))
        }
        for pooled in pool_tracks(embedder, frames(), dict(unseen)) if unseen else ():
            details = pooled.details(unseen.pop(pooled.track).boxes)
            writer.write(pooled.track, digests[pooled.track], pooled.start, details, pooled.vector)

    if unseen and len(unseen) == len(footage.tracks):
        raise InputError(f"{footage.tracks_file}: none of its boxes lies inside the frames of {footage.path}")
    counts.unreadable += [
        f"{track_key(footage.path, track)}: no frame shows any of its boxes" for track in unseen
    ]
    stale = plan.outcomes.keys() - digests.keys() if digests else ()  # an empty file erases nothing
    writer.finish(counts, list(stale))
    return counts
