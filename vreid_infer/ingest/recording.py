"""A video file, read with PyAV: its frames, each at its own time, and a digest to know it by."""

import hashlib
import math
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np

from vreid_infer.ingest.keys import key_of_file
from vreid_infer.ingest.timeline import Timeline, timeline_of
from vreid_infer.retrieval.stamps import DIGEST_LENGTH
from vreid_infer.support.arrays import Indices, Pixels
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike

MAX_FAILED_READS = 100  # in a row
# PyAV before 19, which Python 3.10 is held to, otherwise refuses a video whose title is not UTF-8.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class UnreadableVideo(InputError):
    """A file that cannot be read as a video. Among many, it stops nothing."""


class Frame(NamedTuple):
    """A decoded frame."""

    number: int  # from 0, as a tracker counts
    seconds: float  # since the first frame
    decoded: Any

    def pixels(self) -> Pixels:
        """(H, W, 3) RGB, turned as a player shows it."""
        stored: Pixels = self.decoded.to_ndarray(format="rgb24")
        return np.rot90(stored, round(self.decoded.rotation / 90))


class Contents(NamedTuple):
    """What one pass over a video's packets finds, without decoding them."""

    timeline: Timeline
    digest: str
    digested_packets: int  # all but the last, which is incomplete in a file that is still being written
    is_cut_short: bool  # its header promises more than it holds
    key_packets: Indices  # the numbers of those at which decoding can begin


class Recording:
    """A video that is known to open. `rate`, in frames a second, overrides its own times."""

    def __init__(self, path: str, rate: float | None = None) -> None:
        if rate is not None:
            require_number("the frame rate", rate, 0, 10_000, above=True)
        self.path = path
        self.rate = rate
        self.damaged_frames = 0  # that `frames` has gone past
        with self._opened() as stream:
            self.size: tuple[int, int] = stream.codec_context.width, stream.codec_context.height
            if rate is None and not _has_times(stream):
                raise UnreadableVideo(
                    f"{path}: this video stores neither times nor a frame rate. Pass its rate as --fps."
                )

    @cached_property
    def contents(self) -> Contents:
        """Read on first use."""
        times = array("d")
        lengths = array("d")
        shown = array("b")
        keys = array("b")
        digest = hashlib.sha256()
        with self._opened() as stream:
            tick = float(stream.time_base or math.nan)
            held = None
            for packet in _packets(stream):
                if held is not None:
                    digest.update(held)
                held = packet
                times.append(math.nan if packet.pts is None else packet.pts * tick)
                lengths.append((packet.duration or 0) * tick)
                shown.append(not packet.is_discard)
                keys.append(packet.is_keyframe)
            promised = _promised_seconds(stream)
        if held is None or not any(shown):
            raise UnreadableVideo(f"{self.path}: expected a video, but it has no frames")
        if len(times) == 1:
            digest.update(held)
        timeline = timeline_of(np.array(times), np.array(lengths), np.array(shown, bool), self.rate)
        is_cut_short = promised > timeline.duration + 2 * timeline.step
        digested = max(1, len(times) - 1)
        return Contents(
            timeline, digest.hexdigest()[:DIGEST_LENGTH], digested, is_cut_short, np.flatnonzero(keys)
        )

    def begins_with(self, digest: str, packets: int) -> bool:
        """Whether this is the video that had this digest, perhaps grown since."""
        if packets >= self.contents.digested_packets:
            return digest == self.contents.digest
        found = hashlib.sha256()
        with self._opened() as stream:
            for packet in islice(_packets(stream), packets):
                found.update(packet)
        return found.hexdigest()[:DIGEST_LENGTH] == digest

    def frames(self, timeline: Timeline, from_place: int = 0) -> Iterator[Frame]:
        """Yield the frames that can be decoded. One that cannot is left out, and so is its number.

        With `from_place`, decoding begins at the last key frame that is no later.
        """
        key_frames = self.contents.key_packets
        places = timeline.places[key_frames]
        first_packet = (
            int(key_frames[(places >= 0) & (places <= from_place)].max(initial=0)) if from_place else 0
        )
        place = int(timeline.places[first_packet]) - 1 if first_packet else -1
        with self._opened() as stream:
            stream.codec_context.thread_type = "AUTO"
            for decoded in self._decoded(stream, timeline, first_packet):
                # A decoder gives frames in order, so counting them is exact until it drops one.
                place += 1
                own_place = place if decoded.pts is None else max(place, decoded.pts)
                if self.damaged_frames:
                    place = own_place
                if own_place < len(timeline.seconds):
                    timed = own_place if decoded.interlaced_frame else place  # each field may be a packet
                    yield Frame(int(timeline.numbers[place]), float(timeline.seconds[timed]), decoded)

    def _decoded(self, stream: Any, timeline: Timeline, first_packet: int) -> Iterator[Any]:
        placed = zip(_packets(stream), map(int, timeline.places), strict=False)
        earliest = timeline.places[first_packet] if first_packet else 0
        for packet, place in islice(placed, first_packet, None):
            packet.pts = place if place >= earliest else -1  # the decoder hands it on to the frame
            packet.dts = None
            yield from self._decode(stream, packet)
        yield from self._decode(stream, None)

    def _decode(self, stream: Any, packet: Any) -> list[Any]:
        try:
            return [frame for frame in stream.decode(packet) if frame.pts is None or frame.pts >= 0]
        except av.FFmpegError:
            self.damaged_frames += 1
            return []

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            # A playlist could otherwise lead it to other hosts.
            container = av.open(self.path, options={"protocol_whitelist": "file"}, **ANY_TITLE)
        except av.FFmpegError as error:
            if isinstance(error, (FileNotFoundError, PermissionError)):
                raise UnreadableVideo(f"{self.path}: {error.strerror}") from error
            raise UnreadableVideo(
                f"{self.path}: expected a video, got other or damaged data ({error.strerror}). "
                "An MP4 that is still being recorded cannot be read."
            ) from error
        with container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None or container.format.name == "tty":
                raise UnreadableVideo(
                    f"{self.path}: expected a video, but it has no pictures that can be decoded"
                )
            yield stream


def read_frame(video: PathLike, seconds: float, *, fps: float | None = None) -> Pixels:
    """The frame that a video shows at a moment.

    Args:
        video: The file.
        seconds: Since its first frame.
        fps: The frames a second, for a video without times of its own.

    Returns:
        An (H, W, 3) uint8 BGR array.
    """
    recording = Recording(key_of_file(video), fps)
    timeline = recording.contents.timeline
    require_number(f"the moment in {video}, in seconds,", seconds, 0, round(timeline.duration, 3))
    place = int(np.searchsorted(timeline.seconds, seconds + 1e-6, "right")) - 1
    for frame in recording.frames(timeline, from_place=place):
        if frame.number >= place:
            return np.ascontiguousarray(frame.pixels()[:, :, ::-1])
    raise UnreadableVideo(
        f"{video}: no frame can be decoded from {seconds:g} s on. Choose an earlier moment."
    )


def _has_times(stream: Any) -> bool:
    """FFmpeg makes up 25 frames a second for bare streams and for JPEGs in a row."""
    kind = stream.container.format
    is_bare_stream = kind.flags & av.format.Flags.no_timestamps.value
    is_bare = is_bare_stream or kind.name.endswith(("_pipe", "jpeg", "image2"))
    return not is_bare or bool(stream.codec_context.framerate)


def _promised_seconds(stream: Any) -> float:
    """The length that the header gives, or 0. The whole file's may be that of its sound."""
    if stream.frames and stream.average_rate:
        return float(stream.frames / stream.average_rate)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    is_alone = len(stream.container.streams) == 1
    return float((stream.container.duration or 0) / av.time_base) if is_alone else 0.0


def _packets(stream: Any) -> Iterator[Any]:
    """The packets that hold data, from the first that can be decoded alone, and past any damage."""
    has_begun = False
    failures = 0
    while failures < MAX_FAILED_READS:
        try:
            for packet in stream.container.demux(stream):
                has_begun |= packet.is_keyframe
                if has_begun and packet.size:
                    failures = 0
                    yield packet
            return
        except av.FFmpegError:
            failures += 1
