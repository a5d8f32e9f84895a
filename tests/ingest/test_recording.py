"""Each frame of these videos shows its own number, as its brightness."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from vreid_infer.ingest.recording import Recording
from vreid_infer.ingest.timeline import timeline_of

STEADY = [n / 10 for n in range(40)]
PAUSED = [n / 10 + 60 * (n >= 15) for n in range(40)]
SLOWING = [round(n / 25 + (n / 20) ** 2, 2) for n in range(40)]


def record_video(path, times, codec="libx264", rotation=None, **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=10, options={"g": "10", **options})
        stream.codec_context.width, stream.codec_context.height = 96, 64
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        tick = Fraction(1, 10 if times == STEADY else 100)
        stream.codec_context.time_base = tick
        if rotation:
            stream.set_display_rotation(rotation)
        for number, seconds in enumerate(times):
            pixels = np.full((64, 96, 3), 20 + 5 * number, np.uint8)
            pixels[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(seconds / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def seen(recording, timeline=None):
    """Each frame's number, time and the number that it shows."""
    frames = recording.frames(timeline or recording.contents.timeline)
    return [(f.number, round(f.seconds, 2), round((f.pixels()[40:, 40:].mean() - 20) / 5)) for f in frames]


def wipe_packet(path, number):
    with av.open(path) as container:
        packet = list(container.demux(video=0))[number]
        content = Path(path).read_bytes()
        start = packet.pos if path.endswith("ts") else content.index(bytes(packet), packet.pos)
        length = 188 if path.endswith("ts") else packet.size
    Path(path).write_bytes(content[:start] + bytes(length) + content[start + length :])


@pytest.mark.parametrize(
    ("name", "times"),
    [
        *((name, times) for name in ("v.mp4", "v.mkv", "v.ts") for times in (STEADY, PAUSED, SLOWING)),
        *((name, STEADY) for name in ("v.avi", "v.h264", "v.flv")),
    ],
    ids=str,
)
def test_each_frame_has_its_own_time(tmp_path, name, times):
    recording = Recording(record_video(tmp_path / name, times))
    assert seen(recording) == [(n, round(seconds, 2), n) for n, seconds in enumerate(times)]
    assert recording.contents.timeline.duration == pytest.approx(times[-1] + 0.1, abs=0.05)


def test_a_video_without_a_rate_needs_one(tmp_path):
    path = record_video(tmp_path / "v.mjpeg", STEADY, "mjpeg")
    with pytest.raises(ValueError, match="--fps"):
        Recording(path)
    assert seen(Recording(path, rate=4)) == [(n, n / 4, n) for n in range(40)]


def test_a_title_in_another_encoding_does_no_harm(tmp_path):
    path = Path(record_video(tmp_path / "v.avi", STEADY))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xb1\xb1\xc3\xc5"))
    assert len(seen(Recording(str(path)))) == 40


def test_joined_files_go_on_in_time(tmp_path):
    part = Path(record_video(tmp_path / "v.ts", STEADY)).read_bytes()
    (tmp_path / "v.ts").write_bytes(part * 2)
    assert seen(Recording(str(tmp_path / "v.ts"))) == [(n, n / 10, n % 40) for n in range(80)]


def test_a_clip_that_was_trimmed_without_encoding_starts_at_its_first_shown_frame():
    stamps = np.array([-2, 2, 0, -1, 1, 3]) / 10  # as they are stored, where the negative ones are hidden
    assert timeline_of(stamps, np.zeros(6), stamps >= 0, None).places.tolist() == [-1, 2, 0, -1, 1, 3]


def test_one_wild_timestamp_moves_no_frame():
    stamps = np.array(STEADY)
    stamps[[7, 30]] = 90_000, -5000
    assert timeline_of(stamps, np.zeros(40), np.ones(40, bool), None).seconds == pytest.approx(STEADY)


@pytest.mark.parametrize(
    ("name", "codec", "lost"),
    [("v.mp4", "libx264", 15), ("v.mp4", "libx264", 10), ("v.mkv", "libx264", 15), ("v.avi", "mjpeg", 15)],
)
def test_frames_after_damage_keep_their_numbers(tmp_path, name, codec, lost):
    path = record_video(tmp_path / name, STEADY, codec, bf="0")
    wipe_packet(path, lost)
    recording = Recording(path)
    frames = seen(recording)
    assert frames[:lost] + frames[-20:] == [(n, n / 10, n) for n in (*range(lost), *range(20, 40))]
    assert recording.damaged_frames


def test_a_frame_that_left_no_packet_can_be_counted_by_its_gap(tmp_path):
    path = record_video(tmp_path / "v.ts", STEADY, bf="0")
    wipe_packet(path, 15)
    recording = Recording(path)
    assert seen(recording)[-1] == (38, 3.9, 39)
    assert seen(recording, recording.contents.timeline.counting_lost_frames())[-1] == (39, 3.9, 39)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="needs a later PyAV to write")
@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_phones_video_is_turned_as_trackers_see_it(tmp_path, rotation):
    recording = Recording(record_video(tmp_path / "v.mp4", STEADY, rotation=rotation))
    ours = next(recording.frames(recording.contents.timeline)).pixels()
    theirs = cv2.VideoCapture(recording.path).read()[1]
    assert ours[:16, :16].mean() < 100 and np.abs(ours.astype(int) - theirs).mean() < 3
