import random

import pytest

from vreid_infer.ingest import tracks
from vreid_infer.ingest.tracks import read_tracks

CLEAN = "1,7,10.5,20,30,40,1,-1,-1,-1\n2,7,11,20,30,40,1,-1,-1,-1\n"
EXPECTED = {7: [(0, [10.5, 20, 40.5, 60]), (1, [11, 20, 41, 60])]}


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "t.txt").write_bytes(text.encode())
        found = read_tracks(tmp_path / "t.txt").by_id
        return {n: list(zip(t.frames.tolist(), t.boxes.tolist(), strict=True)) for n, t in found.items()}

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", ", ").replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeffTracks of north\nframe,id,x,y,w,h\n" + CLEAN,
        "2026-05-01: tracks of the north camera\n\n" + CLEAN,
        "\n".join(CLEAN.split()[::-1] * 2).replace("2,7", "2.0,7e0"),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + CLEAN,
        "# Frame ID X1 Y1 X2 Y2\n1 7 10.5 20 40.5 60\n2 7 11 20 41 60\n",
        "id,frame,x,y,w,h\n7,1,10.5,20,30,40\nid,frame,x,y,w,h\n7,2,11,20,30,40\n",
        ",frame,track_id,x_center,y_center,width,height\n0,1,7,25.5,40,30,40\n1,2,7,26,40,30,40\n",
        "camera id frame x y w h\nc41 7 1 10.5 20 30 40\nc41 7 2 11 20 30 40\n",
        "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame_number\n"
        '10.5,20,40.5,60,2,0.9,7,car,1\n1,1,5,5,2,0.3,,car,1\n11,20,41,60,2,,7,"car, red",2\n',
        "1,-1,0,0,5,5,0.2\n1,-1,9,9,5,5,0.2\n" + CLEAN,  # not yet confirmed
        CLEAN + "3,7,1,1,9,9,0,-1,-1,-1\n3,8,1,1,9,9,0,-1,-1,-1\n",  # to be ignored
        CLEAN.replace("40,1,", "40,0,"),  # from a tracker without scores
    ],
)
def test_tracks_as_they_are_saved(read, text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize("text", ["", "\n\n", "\ufeffframe,id,x,y,w,h\r\n"])
def test_an_empty_file_is_a_quiet_hour(read, text):
    assert read(text) == {}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0,7,1,1,9,9", "--first-frame 0"),
        ("2,7,1,1,9,9", "two boxes .* header"),
        ('3,7,"1,200.5",1,9,9', "expected frame"),
        ("3,7,1,1,9", "expected frame"),
        ("3,7,1,nan,9,9", "expected frame"),
        ("3,7.5,1,1,9,9", "not whole"),
        ("3,7,1,1,-9,9", "negative"),
        ("3,12345678901234567,1,1,9,9", "up to 1e"),
        ("three,7,1,1,9,9", "expected frame"),
    ],
)
def test_bad_tracks_name_their_line(read, row, cause):
    with pytest.raises(ValueError, match=f"line 3: .*{cause}"):
        read(CLEAN + row)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,-1,10,20,30,40\n", "Run a tracker"),
        ("1,7,0.5,0.5,0.2,0.25\n", "in pixels"),
        ("Spur,Bild,links,oben,rechts,unten\n7,1,10,20,40,60\n", "line 1: .* header"),
        ("camera,id,frame,x,y,w,h\n1,7,1,1,1,9,9\n2,7,2,1,1,9,9\n", "one camera's"),
        ('{"tracks": []}', "expected rows"),
    ],
)
def test_what_would_be_a_guess_is_refused(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_rows_and_columns_gives_the_same_tracks(read, monkeypatch, seed):
    monkeypatch.setattr(tracks, "LINES_AT_ONCE", 7)  # so that both parsers take part
    rng = random.Random(seed)
    boxes = {(track, frame): rng.sample(range(2, 99), 4) for track in range(9) for frame in range(track, 12)}
    names = rng.sample(["frame", "id", "x", "y", "w", "h", "note"], 7)
    lines = [""] * 4
    expected = {}
    for (track, frame), (x, y, w, h) in boxes.items():
        cells = dict(frame=frame + 1, id=track, x=x, y=y, w=w, h=h, note="n")
        lines.append(",".join(str(cells[name]) for name in names))
        expected.setdefault(track, []).append((frame, [x, y, x + w, y + h]))
    rng.shuffle(lines)
    assert read("\n".join([",".join(names), *lines])) == expected


def test_limits(read, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_ROWS", 3)
    monkeypatch.setattr(tracks, "MAX_TRACKS", 1)
    for text, cause in (CLEAN * 2, "at most 3 lines"), (CLEAN.replace("2,7", "2,8"), "at most 1 tracks"):
        with pytest.raises(ValueError, match=cause):
            read(text)
