import json
import os
import shutil
from datetime import datetime
from itertools import islice
from pathlib import Path

import cv2
import pytest

from tests.helpers import film
from tests.ingest.test_recording import PAUSED, STEADY, record_video
from vreid_infer import Embedder, Gallery
from vreid_infer.ingest import track_writer
from vreid_infer.ingest.recording import Recording
from vreid_infer.models.named import SMALL
from vreid_infer.reports.drawing import draw_vehicle

CLEAN = "1,7,10.5,20,30,40,1,-1,-1,-1\n2,7,11,20,30,40,1,-1,-1,-1\n"
EIGHT, START = datetime(2026, 5, 1, 8).timestamp(), ("--start", "2026-05-01T08:00")


def test_one_photo_finds_its_sightings_across_cameras(vreid):
    for camera, vehicles, start in ("north", (1, 2), "08:00"), ("south", (3, 1), "08:05"):
        film(camera, vehicles)
        flags = ["--tracks", f"{camera}.txt", "--start", f"2026-05-01T{start}", "-o", "g"]
        assert vreid("index", f"{camera}.avi", *flags).out.startswith("2 added")
    assert vreid("index", "south.avi", *flags).out.startswith("0 added, 0 replaced, 2 unchanged")
    cv2.imwrite("photo.jpg", draw_vehicle(1, 45))
    (result,) = json.loads(
        vreid("search", "photo.jpg", "--gallery", "g", "-k", 2, "--json", "--html", "p.html").out
    )
    found = {(Path(match["key"]).name, match["camera"], match["time"]) for match in result["matches"]}
    eight = datetime(2026, 5, 1, 8).timestamp()
    assert found == {("north.avi#1", "north", eight + 0.5), ("south.avi#2", "south", eight + 300.5)}
    assert Path("p.html").read_text().count("data:image/jpeg") == 3
    assert vreid("index", ".", "-o", "g", "--prune").out.endswith("0 removed; the gallery holds 5\n")


def test_new_tracks_replace_the_old_and_bad_ones_change_nothing(vreid):
    film("a", (1, 2))
    flags = ["index", "a.avi", "--tracks", "a.txt", "-o", "g"]
    vreid(*flags)
    Path("a.txt").write_text(CLEAN + "999,7,1,1,9,9\n")
    assert "ends after 30 frames" in vreid(*flags, status=1).err
    assert "--tracks" in vreid("index", "a.avi", "-o", "g", status=1).err
    with Gallery("g") as gallery:
        assert len(gallery) == 2
        Path("a.txt").write_text(CLEAN)
        assert vreid(*flags).out.startswith("1 added, 0 replaced, 0 unchanged, 0 unreadable, 2 removed")
        assert [Path(item.key).name for item in gallery.items()] == ["a.avi#7"]


@pytest.fixture
def index(vreid):
    film("a", (1, 2))
    return lambda video, *options, **status: vreid(
        "index", video, "--tracks", "a.txt", "-o", "g", *options, **status
    )


def stored():
    with Gallery("g") as gallery:
        return {Path(item.key).name: (item.camera, item.time - EIGHT) for item in gallery.items()}


def test_without_a_start_a_video_ends_at_its_files_time(index):
    record_video("paused.mkv", PAUSED)
    os.utime("paused.mkv", (EIGHT + 64,) * 2)
    Path("a.txt").write_text("1,1,0,0,30,30\n21,2,0,0,30,30\n")
    index("paused.mkv")
    assert stored() == {"paused.mkv#1": ("paused", 0), "paused.mkv#2": ("paused", 62)}


def test_a_copied_or_moved_video_keeps_its_camera_and_times_and_is_not_embedded(index, monkeypatch):
    index("a.avi", "--camera", "gate", *START)
    monkeypatch.delattr(Embedder, "embed_stream")
    os.utime("a.avi")
    assert index("a.avi").out.startswith("0 added, 0 replaced, 2 unchanged")
    os.mkdir("backup")
    assert "2 already stored" in index(shutil.copy("a.avi", "backup")).out
    os.rename("a.avi", "b.avi")
    assert "2 moved" in index("b.avi").out
    assert stored() == {"b.avi#1": ("gate", 0.5), "b.avi#2": ("gate", 0.5)}
    assert "2 replaced" in index("b.avi", "--start", "2026-05-01T08:01").out
    assert stored() == {"b.avi#1": ("gate", 60.5), "b.avi#2": ("gate", 60.5)}


def test_a_recorder_that_reuses_its_name_loses_no_history(index):
    index("a.avi", "--camera", "gate", *START)
    film("a", (3, 4))
    Path("a.txt").write_text("")
    assert index("a.avi").out.startswith("0 added, 0 replaced, 0 unchanged, 0 unreadable, 0 removed, 2 kept")
    film("a", (5, 6))
    assert index("a.avi", "--start", "2026-05-01T09:00").out.startswith("2 added")
    assert sorted(stored().values()) == [("gate", 0.5)] * 2 + [("gate", 3600.5)] * 2
    Path("a.txt").write_text("")
    assert index("a.avi").out.endswith("0 removed; the gallery holds 4\n")


def test_a_recording_that_has_grown_is_the_same_recording(index):
    whole = Path(record_video("v.ts", STEADY, bf="0")).read_bytes()
    Path("v.ts").write_bytes(whole[: len(whole) // 2])
    Path("a.txt").write_text("1,1,0,0,30,30\n")
    index("v.ts", *START)
    Path("v.ts").write_bytes(whole)
    Path("a.txt").write_text("1,1,0,0,30,30\n40,2,0,0,30,30\n")
    assert index("v.ts").out.startswith("1 added, 0 replaced, 1 unchanged")
    assert stored() == {"v.ts#1": ("v", 0), "v.ts#2": ("v", pytest.approx(3.9))}


@pytest.mark.parametrize("start", [EIGHT, None])
def test_tracks_from_the_first_release_keep_their_camera_and_start_through_a_copy(index, start):
    ended = round((EIGHT + 3) * 1e9)
    stamp = f"{os.path.getsize('a.avi')}:{ended} {os.path.getsize('a.txt')}:9 the gate {start} 1"
    with Gallery("g") as gallery:
        gallery.add([1] * SMALL.dim, os.path.abspath("a.avi#1"), "the gate", 0, stamps=stamp)
    assert index("a.avi").out.startswith("1 added, 1 replaced")
    assert stored() == {"a.avi#1": ("the gate", 0.5), "a.avi#2": ("the gate", 0.5)}


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_an_interrupted_run_resumes(index, monkeypatch, ending):
    Path("a.txt").write_text(
        "".join(f"{f},{f}{n},{9 * n},20,100,80\n" for f in range(1, 31) for n in range(4))
    )
    frames, committed = Recording.frames, []

    def interrupted(*arguments):
        yield from islice(frames(*arguments), 28)
        committed.append(len(stored()))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recording, "frames", interrupted)
        patch.setattr(track_writer, "COMMIT_EVERY_SECONDS", 0 if ending == "kill" else 99)
        index("a.avi", "--threads", 1, status=130)
    done = len(stored())
    assert done > 80 and (committed[0] > 80) == (ending == "kill")
    assert index("a.avi").out.startswith(f"{120 - done} added, 0 replaced, {done} unchanged")


def test_a_video_that_was_cut_short_gives_what_it_has(index):
    Path("a.txt").write_text(Path("a.txt").read_text() + "30,3,0,0,50,50\n")
    os.truncate("a.avi", os.path.getsize("a.avi") * 2 // 3)
    out, err = index("a.avi", *START)
    assert out.startswith("2 added") and "a.avi#3: no frame" in err and stored()["a.avi#1"] == ("a", 0.5)


def test_tracks_that_count_a_long_gaps_frames_are_refused(index):
    record_video("gap.avi", [n / 10 + 3 * (n >= 15) for n in range(40)], "mjpeg")
    Path("a.txt").write_text("1,1,0,0,30,30\n60,2,0,0,30,30\n")
    assert "ends after 40 frames" in index("gap.avi", status=1).err


def test_corners_without_a_header_are_not_taken_for_sizes(index):
    Path("a.txt").write_text("".join(f"{f},1,{10 * f},20,{10 * f + 100},100\n" for f in range(1, 30)))
    assert "far corner" in index("a.avi", status=1).err
