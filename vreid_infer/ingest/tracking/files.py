"""Tracks a video file, and writes the result as MOTChallenge text."""

import math
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from vreid_infer.ingest.counts import Progress
from vreid_infer.ingest.keys import key_of_file
from vreid_infer.ingest.recording import Recording
from vreid_infer.ingest.tracking.tracker import Tracker
from vreid_infer.ingest.tracking.trail import Track
from vreid_infer.pixels.overlaps import BoxRows
from vreid_infer.support.files import PathLike, atomic_path, check_output

MOT_ROW = "%d,%d,%.1f,%.1f,%.1f,%.1f,%.2f,-1,-1,-1"
ROWS_AT_ONCE = 50_000


def track_video(
    video: PathLike,
    tracker: Tracker,
    out: PathLike,
    *,
    fps: float | None = None,
    progress: Progress = lambda count: None,
) -> int:
    """Write the tracks of a video's vehicles as MOTChallenge text, with a box in every frame.

    Args:
        video: The file.
        tracker: A `Tracker`, which is reset first.
        out: The text file. It appears only once it is whole.
        fps: The frames a second, for a video without times of its own.
        progress: Is called with each number of frames that have been read.

    Returns:
        How many tracks there are.
    """
    check_output(out, inputs=[video])
    recording = Recording(key_of_file(video), fps)
    count = 0
    waiting = [np.empty((0, 7))]
    new_rows = 0
    with atomic_path(out) as temporary, temporary.open("w") as text:
        for ended in _ended_together(recording, tracker, progress):
            count = max([count, *(track.id for track in ended)])
            waiting += map(_rows_of, ended)
            new_rows += sum(len(track.frames) for track in ended)
            if new_rows >= ROWS_AT_ONCE:
                waiting = [_write_before(text, np.vstack(waiting), tracker.first_unreported_frame())]
                new_rows = 0
        _write_before(text, np.vstack(waiting), math.inf)
    return count


def tracks_in(recording: Recording, tracker: Tracker, progress: Progress) -> Iterator[Track]:
    """Yield a video's tracks as they end. Their times count from its start."""
    for ended in _ended_together(recording, tracker, progress):
        yield from ended


def _ended_together(recording: Recording, tracker: Tracker, progress: Progress) -> Iterator[list[Track]]:
    """Frames that the detector skips are never converted to pixels. It always sees the last."""
    tracker.reset()
    skipped = None
    for frame in recording.frames(recording.contents.timeline):
        skipped = None if tracker.is_due(frame.seconds) else frame
        if skipped is None:
            yield tracker.observe(frame.pixels(), frame.seconds, frame.number)
        progress(1)
    if skipped:
        yield tracker.observe(skipped.pixels(), skipped.seconds, skipped.number)
    yield tracker.finish()


def _rows_of(track: Track) -> BoxRows:
    corners = track.boxes[:, :2]
    ids = np.full(len(corners), track.id)
    return np.column_stack([track.frames + 1, ids, corners, track.boxes[:, 2:] - corners, track.scores])


def _write_before(text: TextIO, rows: BoxRows, frame: float) -> BoxRows:
    """Write, in order, the rows that come before a frame that is counted from 0. Returns the others."""
    is_final = rows[:, 0] <= frame
    final = rows[is_final]
    np.savetxt(text, final[np.lexsort((final[:, 1], final[:, 0]))], MOT_ROW)
    return rows[~is_final]
