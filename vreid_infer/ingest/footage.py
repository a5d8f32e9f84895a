"""A video with its tracks, checked against each other."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np

from vreid_infer.ingest.keys import key_of_file, why_skipped
from vreid_infer.ingest.recording import Recording
from vreid_infer.ingest.stamps import TrackStamp, status_of
from vreid_infer.ingest.timeline import Timeline
from vreid_infer.ingest.track_pooling import evenly_spread
from vreid_infer.ingest.tracks import read_tracks
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError

MAX_OVERHANG = 1.1  # frames' widths or heights, that boxes may reach if their sizes could also be corners


class Footage:
    """`first_frame` is the track file's number for the first frame. `rate` overrides the video's times."""

    def __init__(
        self, video: Path, tracks_file: Path, first_frame: int = 1, rate: float | None = None
    ) -> None:
        if rate is not None:
            require_number("the frame rate", rate, 0, 10_000, above=True)
        self.path = key_of_file(video)
        if not (status := status_of(self.path)):
            raise InputError(why_skipped(self.path))
        self.status = status
        self.tracks_file = tracks_file
        self.recording = Recording(self.path, rate)
        self._verdicts: dict[tuple[str, int], bool] = {}

        tracks = read_tracks(tracks_file, first_frame)
        self.tracks = {number: evenly_spread(track) for number, track in tracks.by_id.items()}
        if tracks.may_be_corners and self._boxes_overhang():
            raise InputError(
                f"{tracks_file}: expected each box's width and height, but these columns seem to hold its "
                "far corner. Name them in a header, such as frame,id,x1,y1,x2,y2 or frame,id,x,y,w,h."
            )

    @cached_property
    def timeline(self) -> Timeline:
        """The video's, with the frame numbers that the tracks use. Raises if they need more than it has."""
        contents = self.recording.contents
        last_needed = max((int(track.frames[-1]) for track in self.tracks.values()), default=0)
        for timeline in contents.timeline, contents.timeline.counting_lost_frames():
            if last_needed <= timeline.numbers[-1]:
                return timeline
        if contents.is_cut_short:
            return contents.timeline
        raise InputError(
            f"{self.path}: ends after {len(timeline.numbers)} frames, but its tracks need {last_needed + 1}. "
            "Check that they belong together, and that the video is whole."
        )

    def is_source_of(self, stamp: TrackStamp | None) -> bool:
        """Whether an item with this stamp came from this video, or from the start of it."""
        if stamp is None:
            return False
        if stamp.status == self.status:
            return True
        if stamp.digest is None:
            # One size may be a recorder's fixed one, but both are not the same by chance.
            has_same_track_size = stamp.boxes == str(self.tracks_file.stat().st_size)
            return stamp.status.size == self.status.size and has_same_track_size
        beginning = stamp.digest, stamp.packets
        if beginning not in self._verdicts:
            self._verdicts[beginning] = self.recording.begins_with(*beginning)
        return self._verdicts[beginning]

    def digest_of(self, track: int) -> str:
        """It changes when the track's vector or its time in the video would."""
        frames, boxes = self.tracks[track]
        content = frames.tobytes() + boxes.tobytes() + repr(self.recording.rate).encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def stamp_of(self, boxes: str, start: float) -> str:
        """The stamp of a track whose digest is `boxes`, for a video that starts at this POSIX second."""
        contents = self.recording.contents
        return str(TrackStamp(contents.digest, contents.digested_packets, self.status, start, boxes))

    def _boxes_overhang(self) -> bool:
        right, bottom = np.max([track.boxes[:, 2:].max(0) for track in self.tracks.values()], 0)
        width, height = self.recording.size
        return bool(right > MAX_OVERHANG * width or bottom > MAX_OVERHANG * height)
