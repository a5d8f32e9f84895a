"""A video with its tracks, checked against each other."""

import hashlib
from functools import cached_property
from pathlib import Path

import numpy as np

from vreid_infer.ingest.clip import Clip
from vreid_infer.ingest.timeline import Timeline
from vreid_infer.ingest.track_pooling import evenly_spread
from vreid_infer.ingest.tracks import read_tracks
from vreid_infer.retrieval.stamps import TrackStamp
from vreid_infer.support.errors import InputError

MAX_OVERHANG = 1.1  # frames' widths or heights, that boxes may reach if their sizes could also be corners


class Footage(Clip):
    """`first_frame` is the track file's number for the first frame. `rate` overrides the video's times."""

    def __init__(
        self, video: Path, tracks_file: Path, first_frame: int = 1, rate: float | None = None
    ) -> None:
        super().__init__(video, rate)
        self.tracks_file = tracks_file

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
        if stamp and stamp.digest is None and stamp.status.size == self.status.size:
            # Release 0.1 noted two sizes. One may be a recorder's fixed one, but not both.
            return stamp.status == self.status or stamp.boxes == str(self.tracks_file.stat().st_size)
        return super().is_source_of(stamp)

    def digest_of(self, track: int) -> str:
        """It changes when the track's vector or its time in the video would."""
        frames, boxes = self.tracks[track]
        content = frames.tobytes() + boxes.tobytes() + repr(self.recording.rate).encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def _boxes_overhang(self) -> bool:
        right, bottom = np.max([track.boxes[:, 2:].max(0) for track in self.tracks.values()], 0)
        width, height = self.recording.size
        return bool(right > MAX_OVERHANG * width or bottom > MAX_OVERHANG * height)
