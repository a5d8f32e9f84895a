import csv
import json
import os
from itertools import combinations

import numpy as np
import pytest

from benchmarks.identity import pairwise_f1
from tests.helpers import clustered, needs_download
from tests.reports.test_page import Page
from vreid_infer import Embedder, Gallery, Visit, find_vehicles, read_dataset
from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item
from vreid_infer.retrieval.vehicles import grouping, neighbours
from vreid_infer.support.arrays import unit_rows


def filled(vectors, *labels, **more):
    gallery = Gallery()
    gallery.add(vectors, map(str, range(len(vectors))), *labels, **more)
    return gallery


def groups(gallery, **options):
    return [[int(one.key) for one in vehicle.sightings] for vehicle in find_vehicles(gallery, **options)]


def crowd_and(copies):
    """Sightings of one vehicle, and then of 40 others."""
    rng = np.random.default_rng(0)
    return np.vstack([rng.normal(size=64) + 0.2 * rng.normal(size=(copies, 64)), rng.normal(size=(40, 64))])


@pytest.mark.parametrize(
    ("count", "vehicles"), [(1, 1), (2, 1), (30, 1), (12, 6), (300, 3), (300, 100), (1500, 40), (300, 10**4)]
)
def test_any_number_of_sightings_for_each_vehicle(count, vehicles):
    vectors, ids = clustered(np.random.default_rng(count), count, 128, vehicles, spread=0.4)
    found = groups(filled(vectors, np.arange(count) % 3))
    assert sorted(found) == sorted(np.flatnonzero(ids == one).tolist() for one in set(ids))


def test_no_sightings_and_identical_ones():
    assert find_vehicles(Gallery()) == []
    vectors = np.repeat(np.eye(8)[:2], 50, 0)
    assert sorted(map(len, groups(filled(vectors)))) == [50, 50]


def test_a_large_gallery_is_searched_in_fewer_dimensions(monkeypatch):
    monkeypatch.setattr(neighbours, "PROJECT_FROM", 100)
    monkeypatch.setattr(neighbours, "SAMPLE", 100)
    vectors, ids = clustered(np.random.default_rng(0), 900, 256, 300)
    assert pairwise_f1([ids[group] for group in groups(filled(vectors))]) > 0.99
    monkeypatch.setattr(grouping, "MAX_SIGHTINGS", 899)
    with pytest.raises(ValueError, match="span of time"):
        groups(filled(vectors))


@pytest.mark.parametrize("seed", range(5))
def test_what_one_camera_sees_at_once_or_could_not_have_travelled_is_never_joined(seed):
    rng = np.random.default_rng(seed)
    vectors, _ = clustered(rng, 200, 32, 25, spread=0.2)
    starts = rng.integers(0, 300, 200)
    gallery = filled(vectors, rng.choice(list("abc"), 200), starts, starts + rng.integers(0, 30, 200))
    travel = {("a", "b"): 40, ("b", "a"): 10, ("a", "c"): 20}
    vehicles = find_vehicles(gallery, travel=travel)
    needed = travel | {("c", "a"): 20} | {(camera, camera): 0 for camera in "abc"}
    assert len(vehicles) < 185 and sum(len(vehicle.sightings) for vehicle in vehicles) == 200
    for vehicle in vehicles:
        for earlier, later in combinations(vehicle.sightings, 2):
            assert later.start - earlier.end > needed.get((earlier.camera, later.camera), -np.inf)


def test_visits_and_dwell():
    rest = [None] * 40
    cameras, starts, ends = (
        [*"aaabab", *rest],
        [0, 30, 500, 520, 540, 545, *rest],
        [10, 50, 510, 530, 550, 560, *rest],
    )
    gallery = filled(crowd_and(6), cameras, starts, ends)
    first, *others = find_vehicles(gallery)
    stays = ("a", 0, 50), ("a", 500, 510), ("b", 520, 530), ("a", 540, 550), ("b", 545, 560)
    assert first.visits == [Visit(*stay) for stay in stays] and first.dwell == 95
    assert not first.doubtful and len(others) == 40 and not others[0].visits
    assert len(find_vehicles(gallery, visit_gap=5)[0].visits) == 6
    assert groups(gallery, cameras="a", since=40, until=540) == [[1, 2, 4]]
    with pytest.raises(ValueError, match="got 'c'"):
        find_vehicles(gallery, travel={("a", "c"): 5})


def test_a_parked_car_stays_one_vehicle_through_a_days_clips_and_light():
    rng = np.random.default_rng(0)
    drifting = np.linalg.qr(rng.normal(size=(64, 2)))[0] @ [
        np.cos(turn := np.linspace(0, 3, 48)),
        np.sin(turn),
    ]
    vectors = unit_rows(np.vstack([drifting.T, drifting.T[-1:], rng.normal(size=(40, 64))]), "test")
    starts = [*range(0, 48 * 600, 600), 48 * 600, *range(40)]
    boxes = [(10, 10, 50, 40)] * 48 + [(200, 10, 240, 40)] * 41
    gallery = filled(vectors[-1:])
    with gallery.records(write=True) as records:
        records.add(
            vectors,
            [Item(f"{row + 1}", "yard", start, None) for row, start in enumerate(starts)],
            details=[
                Details(start + 599, None, 0, box, True) for start, box in zip(starts, boxes, strict=True)
            ],
        )
    parked = find_vehicles(gallery, cameras="yard")[0]
    assert parked.visits == [Visit("yard", 0, 48 * 600 - 1)] and len(parked.sightings) == 48


def test_names_are_taken_as_they_are():
    names = ["van", "taxi", *[None] * 39, "van"]
    vehicles = find_vehicles(filled(crowd_and(2), names=names))
    assert [(one.name, len(one.sightings)) for one in vehicles[:3]] == [("van", 2), ("taxi", 1), (None, 1)]


def test_crops_that_were_copied_together_were_not_seen_at_once(vreid, vehicles, tmp_path):
    for vehicle in range(12):
        for heading in 35, 50:
            copy = tmp_path / f"{vehicle}-{heading}.jpg"
            copy.write_bytes((vehicles / f"{vehicle:03}/{heading}.jpg").read_bytes())
            os.utime(copy, (1e9, 1e9))
    vreid("index", tmp_path, "--camera", "gate", "-o", "g")
    assert len(json.loads(vreid("vehicles", "g", "--json").out)) == 12


def test_the_table_the_spreadsheet_and_the_page_keep_text_as_text(vreid):
    camera = '=cmd|"<script>";@x\x1b[2J'
    with Gallery("g") as gallery:
        gallery.add(crowd_and(2), [f"-{n}" for n in range(42)], camera, range(0, 420, 10), range(4, 420, 10))
    table = vreid("vehicles", "g", "--csv", "v.csv", "--html", "v.html").out
    assert "41 vehicles in 42 sightings" in table and "\x1b" not in table
    with open("v.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    shown = [[row[name] for name in ("vehicle", "key", "camera", "seconds", "dwell")] for row in rows[1:3]]
    assert shown == [["1", "'-1", f"'{camera}", "4.0", "14.0"], ["2", "'-2", f"'{camera}", "4.0", "4.0"]]
    page = Page("v.html")
    assert camera in page.text and "script" not in dict(page.tags) and len(page.classes()) == 42
    assert "no such gallery" in vreid("vehicles", "typo", status=1).err and not os.path.exists("typo")


@pytest.mark.parametrize("model", ["small", pytest.param("large", marks=needs_download)])
def test_twocam(real_data, model):
    data = read_dataset(real_data / "twocam")
    samples = [*data.query, *data.gallery]
    vectors = Embedder(model).embed([sample.path for sample in samples])
    ids, cameras = (np.array([getattr(one, field) for one in samples]) for field in ("vehicle", "camera"))
    assert pairwise_f1([ids[group] for group in groups(filled(vectors, cameras))]) >= 0.9

    # Each vehicle in one camera only: look-alikes may be joined, but hardly ever as sure.
    once = np.isin(ids, np.unique(ids)[::2]) == (cameras == cameras[0])
    vehicles = find_vehicles(filled(vectors[once], cameras[once]))
    assert sum(len(one.sightings) - 1 - len(one.doubtful) for one in vehicles) <= 3
    assert any(one.maybe or one.doubtful for one in vehicles)
