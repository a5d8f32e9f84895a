"""A video file, as indexing knows it."""

from functools import cached_property
from pathlib import Path

from vreid_infer.ingest.keys import key_of_file, why_skipped
from vreid_infer.ingest.recording import Recording, UnreadableVideo
from vreid_infer.ingest.timeline import Timeline
from vreid_infer.retrieval.stamps import TrackStamp, status_of


class Clip:
    """A video that is known to open. `rate`, in frames a second, overrides its times.

    `camera` and `start`, in POSIX seconds, are what its name suggests. They yield to given or stored ones.
    """

    def __init__(
        self, video: Path, rate: float | None = None, camera: str | None = None, start: float | None = None
    ) -> None:
        self.path = key_of_file(video)
        if not (status := status_of(self.path)):
            raise UnreadableVideo(why_skipped(self.path))
        self.status = status
        self.recording = Recording(self.path, rate)
        self.likely_camera = camera or Path(self.path).stem
        self.likely_start = start
        self._verdicts: dict[tuple[str, int], bool] = {}

    @cached_property
    def timeline(self) -> Timeline:
        """The times and numbers of its frames."""
        return self.recording.contents.timeline

    def is_source_of(self, stamp: TrackStamp | None) -> bool:
        """Whether an item with this stamp came from this video, or from the start of it."""
        if stamp is None:
            return False
        if stamp.status == self.status:
            return True
        if stamp.digest is None:
            return False
        beginning = stamp.digest, stamp.packets
        if beginning not in self._verdicts:
            self._verdicts[beginning] = self.recording.begins_with(*beginning)
        return self._verdicts[beginning]

    def stamp_of(self, boxes: str, start: float) -> str:
        """The stamp of a track whose digest is `boxes`, for a video that starts at this POSIX second."""
        contents = self.recording.contents
        return str(TrackStamp(contents.digest, contents.digested_packets, self.status, start, boxes))
