"""Indexes videos that come without tracks, in one pass over each."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.clip import Clip
from vreid_infer.ingest.clip_names import capture_in_name, find_videos
from vreid_infer.ingest.counts import IndexCounts, Progress
from vreid_infer.ingest.recording import UnreadableVideo
from vreid_infer.ingest.track_writer import TrackWriter
from vreid_infer.ingest.tracking.files import tracks_in
from vreid_infer.ingest.tracking.live import details_of
from vreid_infer.ingest.tracking.tracker import Tracker
from vreid_infer.ingest.tracking.trail import Track
from vreid_infer.ingest.video_plan import StoredTracks, plan_video
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.labels import Time, cameras_of, seconds_of
from vreid_infer.retrieval.storage.marks import read_mark, write_mark
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike


def index_videos(
    gallery: Gallery,
    embedder: Embedder,
    videos: PathLike | Iterable[PathLike],
    tracker: Tracker,
    *,
    camera: str | None = None,
    start: Time | None = None,
    fps: float | None = None,
    progress: Progress = lambda count: None,
) -> IndexCounts:
    """Find the vehicles in videos, and store a sighting for each as PATH#ID. Call it again to resume.

    Args:
        gallery: An open gallery.
        embedder: The model that fills it.
        videos: A video or a folder of them, or several. Among several, one that cannot be read is skipped.
        tracker: A `Tracker`, which is reset for each video.
        camera: The camera of all of them. By default, what is stored, or else what a video's name suggests.
        start: When each of them starts. By default, what is stored, or in its name, or else from its date.
        fps: The frames a second, for videos without times of their own.
        progress: Is called with each number of frames that have been read.

    Returns:
        `IndexCounts`, whose `unreadable` has a message for each video that was skipped.
    """
    files = find_videos(videos)
    (camera,) = cameras_of(camera, 1)
    seconds = None if start is None else seconds_of(start)
    if seconds is not None:
        _require_one_for_each_camera(files, camera)
    gallery.claim_for(embedder.info)

    counts = IndexCounts()
    indexer = _Indexer(gallery, embedder, tracker, fps, counts, progress)
    for file in files:
        try:
            clip = Clip(file, fps, *capture_in_name(file))
            indexer.index(clip, camera, seconds)
        except UnreadableVideo as error:
            if len(files) == 1:
                raise
            counts.unreadable.append(str(error))
    return counts


class _Indexer:
    def __init__(
        self,
        gallery: Gallery,
        embedder: Embedder,
        tracker: Tracker,
        fps: float | None,
        counts: IndexCounts,
        progress: Progress,
    ) -> None:
        self._gallery = gallery
        self._embedder = embedder
        self._tracker = tracker
        self._counts = counts
        self._progress = progress
        # A track's digest begins with this, and a mark under it counts the tracks of a finished video.
        self._method = _short_digest(tracker.finder.digest(), tracker.detect_every, fps)

    def index(self, clip: Clip, camera: str | None, start: float | None) -> None:
        def is_whole(known: StoredTracks) -> bool:
            stamps = [stored.stamp for stored in known.values()]
            untouched = (stamp.digest for stamp in stamps if stamp.status == clip.status)
            digest = next(untouched, None) or clip.recording.contents.digest
            with self._gallery.records() as records:
                found = read_mark(records.db, self._method, digest)
                expired = records.expired_of(digest) if known else 0
            is_of_this_method = all(stamp.boxes.startswith(self._method) for stamp in stamps)
            return found is not None and is_of_this_method and len(known) <= found <= len(known) + expired

        plan = plan_video(self._gallery, clip, camera, start, is_whole, self._counts)
        if plan is None:
            return
        if plan.was_whole:
            self._counts.tally(plan.outcomes.values())
            return
        if plan.start + clip.timeline.duration < plan.expired_before:
            self._counts.notes.append(f"{clip.path}: left out, since it is older than the gallery keeps")
            return

        stale = set(plan.outcomes)
        with TrackWriter(self._gallery, self._embedder, clip, plan) as writer:
            for track in tracks_in(clip.recording, self._tracker, self._progress):
                stale.discard(track.id)
                digest = self._digest_of(track)
                if writer.needs(track.id, digest, track.end):
                    writer.write(track.id, digest, track.start, details_of(track), None)
        writer.finish(self._counts, list(stale))
        with self._gallery.records(write=True) as records:
            write_mark(records.db, self._method, clip.recording.contents.digest, writer.stored)

    def _digest_of(self, track: Track) -> str:
        return self._method + _short_digest(track.start, track.end, track.best_frame)


def _short_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


def _require_one_for_each_camera(files: list[Path], camera: str | None) -> None:
    cameras = [camera or capture_in_name(file).camera or file.stem for file in files]
    if len(set(cameras)) < len(cameras):
        raise InputError(
            "expected one video for each camera with a start, since all would get it, but got several. "
            "Index them one by one, or leave the start to their names or dates."
        )
