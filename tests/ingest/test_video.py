import json
from datetime import datetime
from pathlib import Path

import cv2
import pytest

from tests.helpers import film
from vreid_infer import Gallery
from vreid_infer.ingest.tracks import read_tracks
from vreid_infer.reports.drawing import draw_vehicle

CLEAN = "1,7,10.5,20,30,40,1,-1,-1,-1\n2,7,11,20,30,40,1,-1,-1,-1\n"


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
        vreid(*flags)
        assert [Path(item.key).name for item in gallery.items()] == ["a.avi#7"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", ").replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffTracks of north\nframe,id,x,y,w,h\n" + CLEAN,
        "\n".join(CLEAN.split()[::-1] * 2).replace("2,7", "2.0,7e0"),
    ],
)
def test_tracks_as_they_are_saved(tmp_path, text):
    (tmp_path / "t.txt").write_bytes(text.encode())
    assert read_tracks(tmp_path / "t.txt") == {7: [(0, (10.5, 20, 40.5, 60)), (1, (11, 20, 41, 60))]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,7,1,1,9,9", "--first-frame 0"),
        ("3,-1,1,1,9,9", "tracker"),
        ("2,7,1,1,9,9", "two boxes"),
        ('3,7,"1,200.5",1,9,9', "expected frame"),
        ("3,7,1,1,9", "expected frame"),
        ("3,7,1,nan,9,9", "expected frame"),
        ("three,7,1,1,9,9", "expected frame"),
    ],
)
def test_bad_tracks_name_their_line(tmp_path, row, cause):
    (tmp_path / "t.txt").write_text(CLEAN + row)
    with pytest.raises(ValueError, match=f"line 3: .*{cause}"):
        read_tracks(tmp_path / "t.txt")
