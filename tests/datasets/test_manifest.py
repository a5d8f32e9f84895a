from datetime import datetime

import pytest

from vreid_infer.datasets.dataset import Sample
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.datasets.manifest import read_captures

CLEAN = "path,id,camera,split\ncars/a.jpg,007,01,train\ncars/b.jpg,7,01,query\ncars/c.jpg,7,02,gallery\n"


def read(folder, text):
    (folder / "manifest.csv").write_bytes(text.encode())
    return read_dataset(folder)


def test_ids_stay_text(tmp_path):
    data = read(tmp_path, CLEAN)
    assert data.train == [Sample(tmp_path / "cars/a.jpg", "007", "01")]
    assert (data.query[0].vehicle, data.gallery[0].camera) == ("7", "02")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our vehicles, 2026,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("path,id,camera,split", "Image Path,Vehicle_ID,CAMERA ID,Split").replace(
            "train", "Train"
        ),
        CLEAN + CLEAN,
        "\n".join(",".join(f'"{cell}"' for cell in ["n", *line.split(",")[::-1]]) for line in CLEAN.split()),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header"),
        ("path,id\n", "a row for each image"),
        (CLEAN.replace("007", ""), "line 2: expected a path and an id"),
        *(
            (CLEAN.replace("007", none), "line 2: .*names no vehicle")
            for none in ("NaN", "#N/A", "-1", "None")
        ),
        (CLEAN.replace("007", "1.23457E+15"), "line 2: .*rounded by a spreadsheet"),
        (CLEAN.replace("query", "test"), "line 3: .*'test'"),
        (CLEAN.replace("query", "train"), "both query and gallery"),
        (CLEAN.replace("b.jpg", "a.jpg"), "ids 007 and 7"),
        (CLEAN.replace("camera", "id"), "one 'id' column"),
        ("path,id\na,b.jpg,7\n", "line 2 has more cells"),
    ],
)
def test_ambiguity_is_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)


def test_missing_images_are_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"3 of 3 images are missing: .*a\.jpg"):
        read(tmp_path, CLEAN).for_training()


def test_a_folder_holds_out_whole_vehicles(vehicles):
    data = read_dataset(vehicles).for_training()
    held = {sample.vehicle for sample in data.query}
    assert (len(held), len(data.train), len(data.gallery)) == (2, 40, 6)
    assert not held & {sample.vehicle for sample in data.train}


@pytest.mark.parametrize(
    ("name", "cause"), [("a.jpg", "in no sub-folder"), ("train/1/a.jpg", "a split"), ("a.txt", "no images")]
)
def test_other_folders_are_refused(tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(ValueError, match=cause):
        read_dataset(tmp_path)


def times_in(folder, header, *cells):
    rows = [f"path;{header}", *(f"{n}.jpg;{cell}" for n, cell in enumerate(cells))]
    (folder / "list.csv").write_text("\n".join(rows))
    return [capture.time for capture in read_captures(folder / "list.csv").values()]


@pytest.mark.parametrize(
    "cells",
    [
        ("2026-05-01 20:30", "2026-05-13T20:30:00"),
        ("2026/05/01 20:30", "2026:05:13 20:30:00"),
        ("01/05/2026 20:30", "13/05/2026 20:30"),
        ("5/1/26 8:30 PM", "5/13/26 8:30 PM"),
        ("01.05.2026 20:30", "13 May 2026 20:30"),
        ("May 1, 2026 20:30", "20260513203000"),
    ],
)
def test_times_as_they_are_spelt(tmp_path, cells):
    expected = [datetime(2026, 5, day, 20, 30).timestamp() for day in (1, 13)]
    assert times_in(tmp_path, "Capture time", *cells, "", "NaT") == [*expected, None, None]


def test_times_with_a_zone_and_in_two_columns(tmp_path):
    cells = "2026-05-01T08:30Z", "2026-05-01 10:30 GMT+2", "1777624200", "1777624200000", "1777624200,0"
    assert times_in(tmp_path, "timestamp", *cells) == [1777624200] * 5
    assert times_in(tmp_path, "date;time", "2026-05-01;8:30") == [datetime(2026, 5, 1, 8, 30).timestamp()]


@pytest.mark.parametrize(
    "cell", ["01/05/2026", "08:30", "May 2026", "46143.35", "2026-05-01 08:30 XYZT", "soon"]
)
def test_a_time_that_would_be_a_guess_is_refused(tmp_path, cell):
    with pytest.raises(ValueError, match=r"line 2: .*2026-05-01 08:30:00"):
        times_in(tmp_path, "time", cell)
