import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.identity import idf1, read_mot
from tests.helpers import film, street, street_detector
from tests.ingest.test_recording import record_video
from vreid_infer import Detector, Embedder, Gallery, Tracker, index_videos, read_frame
from vreid_infer.ingest import track_writer
from vreid_infer.ingest.clip_names import capture_in_name
from vreid_infer.ingest.recording import Recording

EIGHT = datetime(2026, 5, 1, 8).timestamp()
START = "--start", "2026-05-01T08:00"


@pytest.fixture
def index(vreid):
    film("north", (1, 2))
    film("south", (3, 1))
    street_detector("d.onnx")
    return lambda *more, **status: vreid("index", *more, "--detector", "d.onnx", "-o", "g", **status)


@pytest.fixture
def detections(monkeypatch):
    """Grows by one for each frame that a detector sees."""
    seen, call = [], Detector.__call__
    monkeypatch.setattr(Detector, "__call__", lambda *given, **more: seen.append(1) or call(*given, **more))
    return seen


def stored():
    with Gallery("g") as gallery:
        return {os.path.relpath(one.key): one for one in gallery.sightings()}


def test_track_writes_what_index_and_scorers_read(index, vreid):
    vreid("track", "north.avi", "--detector", "d.onnx", "-o", "found.txt")
    assert idf1([(read_mot("north.txt"), read_mot("found.txt"))]) > 0.97
    assert vreid("index", "north.avi", "--tracks", "found.txt", "-o", "g").out.startswith("2 added")
    assert (
        "another input"
        in vreid("track", "north.avi", "--detector", "d.onnx", "-o", "north.avi", status=1).err
    )


def test_tracking_a_folder_keeps_the_track_files_that_are_there(index, vreid):
    labels = Path("north.txt").read_text()
    os.remove("south.txt")
    Path("bad.mp4").write_text("not a video")
    told = vreid("track", ".", "--detector", "d.onnx", "-o", ".").err
    assert "kept 1 track files" in told and "bad.mp4" in told and "wrote 2 tracks of 1 videos" in told
    assert Path("north.txt").read_text() == labels and len(read_mot("south.txt")) > 40


def test_a_sighting_knows_its_span_its_source_and_its_best_view(index, embedder):
    assert index("north.avi", "south.avi", *START).out.startswith("4 added")
    one = stored()["north.avi#1"]
    assert (one.camera, one.source) == ("north", os.path.abspath("north.avi")) and one.is_still is False
    assert (one.start - EIGHT, one.end - EIGHT) == pytest.approx((0.6, 2.9))
    with Gallery("g") as gallery:
        again = embedder.embed_boxes(read_frame(one.source, one.frame / 10), one.box)
        assert again[0] @ gallery.vectors(one.key)[0] > 0.97
        assert gallery.thumbnail(one.key) == gallery.crops(one.key)[0]


def test_what_is_indexed_is_not_tracked_again(index, detections):
    record_video("empty.avi", [n / 10 for n in range(9)], "mjpeg")
    index(".", *START)
    count = len(stored())
    detections.clear()
    assert index(".").out.startswith(f"0 added, 0 replaced, {count} unchanged")
    os.renames("north.avi", "old/north.avi")
    assert "2 moved" in index(".").out
    assert index("old", "--start", "2026-05-01T09:00").out.startswith("0 added, 2 replaced")
    assert stored()["old/north.avi#1"].end - EIGHT == pytest.approx(3602.9) and not detections

    assert index("south.avi", "--detect-every", 0).out.startswith("0 added, 2 replaced")
    with Gallery("g") as gallery:
        gallery.remove(os.path.abspath("south.avi#2"))
    assert index("south.avi", "--detect-every", 0).out.startswith("1 added, 0 replaced, 1 unchanged")


def test_an_interrupted_video_is_finished_later(index, embedder, monkeypatch):
    writer = cv2.VideoWriter("long.avi", cv2.VideoWriter_fourcc(*"MJPG"), 2, (400, 120))
    for step in range(40):
        writer.write(street({1 + step // 10: 10} if step % 10 < 3 else {})[0])
    writer.release()
    tracker = Tracker("d.onnx")
    frames = []

    def interrupt(count):
        frames.append(count)
        if len(frames) == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(track_writer, "COMMIT_EVERY_SECONDS", 99)
    with Gallery("g") as gallery:
        with pytest.raises(KeyboardInterrupt):
            index_videos(gallery, embedder, "long.avi", tracker, progress=interrupt)
        counts = index_videos(gallery, embedder, "long.avi", tracker)
        assert (counts.unchanged, counts.added, len(gallery)) == (2, 2, 4)
        with pytest.raises(ValueError, match="model"):
            index_videos(gallery, Embedder("small-1"), "long.avi", tracker)


def test_bad_clips_stop_nothing_unless_they_are_all_there_is(index):
    Path("a.mp4").write_bytes(b"")
    Path("b.MP4").write_bytes(os.urandom(5000))
    assert "expected a video" in index("a.mp4", status=1).err and not os.path.exists("g")
    out, err = index(".")
    assert out.startswith("4 added, 0 replaced, 0 unchanged, 2 unreadable") and "b.MP4" in err
    assert "one video for each camera" in index(".", "--camera", "gate", *START, status=1).err


@pytest.mark.parametrize(
    "how", [["--detector", "d.onnx"], ["--tracks", "north.txt"]], ids=["detector", "tracks"]
)
def test_indexing_again_does_not_undo_expiry(index, vreid, how):
    vreid("index", "north.avi", *how, *START, "-o", "g")
    assert vreid("gallery", "expire", "g", "--before", "2026-05-02").out.startswith("erased 2")
    shutil.copyfile("north.avi", "copy.avi")
    for again in ["north.avi"], ["north.avi", *START], ["copy.avi"]:
        assert vreid("index", *again, *how, "-o", "g").out.endswith("the gallery holds 0\n")


@pytest.mark.parametrize(
    ("path", "camera", "start"),
    [
        ("/a/north_2026-05-01_08-00-00.mp4", "north", EIGHT),
        ("/a/ch01_20260501080000_20260501090000.mp4", "ch01", EIGHT),
        ("/a/gate/2026/05/01/20260501T0800.mkv", "gate", EIGHT),
        ("/a/7/2026-05-01/08/2026-05-01T08.00.00Z.ts", "7", 1777622400),
        ("/a/04254/9_3_2017/00_1489017728620.mp4", "04254", 1489017728.62),
        ("/a/north_20260501.mp4", None, None),
        ("/a/serial_202699991234.mp4", None, None),
        ("/a/cam1.mp4", None, None),
    ],
)
def test_cameras_and_starts_in_names(path, camera, start):
    assert capture_in_name(Path(path)) == (camera, start)


@pytest.mark.parametrize("codec", ["mjpeg", "mpeg4", "libx264"])
def test_any_moment_gives_the_frame_that_playing_gives(tmp_path, codec):
    record_video(video := str(tmp_path / "a.mkv"), [n / 10 for n in range(40)], codec)
    recording = Recording(video)
    played = [frame.pixels()[:, :, ::-1] for frame in recording.frames(recording.contents.timeline)]
    for number in range(40):
        assert np.array_equal(read_frame(video, number / 10 + 0.05), played[number])
    with pytest.raises(ValueError, match="up to 4"):
        read_frame(video, 5)


def test_the_ways_to_ask(index, vreid):
    index("north.avi", "south.avi", *START)
    cv2.imwrite("photo.png", street({3: 20, 2: 250})[0])

    def best(*question):
        results = json.loads(vreid("search", *question, "--gallery", "g", "--json", "--html", "p.html").out)
        assert Path("p.html").read_text().count('class="picture"') == 0  # each has its image
        return [Path(result["matches"][0]["key"]).name for result in results]

    assert best("--key", os.path.abspath("north.avi#1")) == ["south.avi#2"]
    assert best("photo.png", "--box", "250,20,350,100") == ["north.avi#2"]
    assert best("photo.png", "--detector", "d.onnx") == ["south.avi#1", "north.avi#2"]
    assert best("south.avi", "--at", "0:01", "--box", "30,20,130,100") == ["south.avi#1"]
    assert best("south.avi", "--at", "1", "--camera", "north")[1] == "north.avi#1"
    for question, cause in (
        ([], "either a QUERY or --key"),
        (["--key", "x"], "no key 'x'"),
        (["south.avi"], "Pass --at"),
        (["south.avi", "--at", "0.1"], "no sighting"),
        (["south.avi", "--at", "0.1", "--detector", "d.onnx"], "found no vehicle"),
        (["photo.png", "--box", "500,0,600,50"], "outside"),
    ):
        assert cause in vreid("search", *question, "--gallery", "g", status=1).err


def test_real_clips_with_a_placeholder_and_a_corrupt_picture(real_data, vreid):
    clips = [real_data / f"junction/{name}.mp4" for name in ("06710_08h", "09747_12h", "09800_20h")]
    out = vreid("index", *clips, "--detector", real_data / "detectors/yolox_nano.onnx", "-o", "g").out
    cameras = {one.camera for one in stored().values()}
    assert "0 unreadable" in out and "09800_20h" in cameras and "06710_08h" not in cameras
