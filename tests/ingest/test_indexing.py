"""Indexing again never loses what is known, and its counts are true."""

import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from vreid_infer import Embedder, Gallery
from vreid_infer.cli import main
from vreid_infer.ingest import pruning
from vreid_infer.models.named import SMALL

MAY = 1_777_624_200


@pytest.fixture
def index(vreid, vehicles):
    """crops/north and crops/south hold four images each, with times in May. Checks each run's arithmetic."""
    for name, vehicle in ("north", "001"), ("south", "002"):
        shutil.copytree(vehicles / vehicle, f"crops/{name}")
    for n, file in enumerate(sorted(Path("crops").glob("*/*"))):
        os.utime(file, (MAY + n, MAY + n))

    def run(source, *options, status=0):
        before = len(stored()) if os.path.exists("g") else 0
        out, run.err = vreid("index", source, "-o", "g", *options, status=status)
        tally, _, size = out.partition("; the gallery holds ")
        counts = {part.split()[1]: int(part.split()[0]) for part in tally.split(", ")}
        assert before + counts["added"] - counts["removed"] == int(size) == len(stored())
        return {name: count for name, count in counts.items() if count}

    return run


def stored():
    with Gallery("g") as gallery:
        return {os.path.relpath(item.key): (item.camera, item.time) for item in gallery.items()}


def copy_with_new_times(source, target):
    shutil.copytree(source, target, copy_function=shutil.copy)


def as_release_1_stored_it():
    with closing(sqlite3.connect("g")) as db, db:
        db.execute("DROP INDEX items_by_stamp")
        db.execute("UPDATE items SET stamp = substr(stamp, instr(stamp, ' ') + 1)")


@pytest.mark.parametrize("released", [False, True])
def test_a_restore_and_a_move_keep_cameras_and_times(index, released):
    index("crops", "--camera", "gate")
    before = stored()
    if released:
        as_release_1_stored_it()
    os.rename("crops", "old")
    copy_with_new_times("old", "crops")
    assert index("crops") == {"unchanged": 8} and stored() == before
    if released:
        as_release_1_stored_it()
    os.rename("crops", "new")
    assert index("new", "--prune") == {"moved": 8}
    assert stored() == {key.replace("crops", "new"): labels for key, labels in before.items()}


def test_what_was_only_moved_or_relabelled_is_not_embedded(index, embedder, monkeypatch):
    index("crops")
    vector = embedder.embed("crops/north/20.jpg")
    monkeypatch.delattr(Embedder, "embed")
    shutil.move("crops/north/20.jpg", "crops/south/renamed.jpg")
    assert index("crops") == {"moved": 1, "unchanged": 7}
    assert index("crops/south", "--camera", "south") == {"replaced": 5}
    with Gallery("g") as gallery:
        hits = gallery.search(vector, 1, cameras="south", until=MAY)
    assert hits.keys == [[os.path.abspath("crops/south/renamed.jpg")]] and hits.scores[0, 0] > 0.9999


def test_a_copy_or_a_link_is_no_second_sighting(index):
    index("crops")
    before = stored()
    copy_with_new_times("crops", "backup")
    os.symlink("crops", "link")
    assert index("backup") == index("link") == {"already": 8} and stored() == before
    copy_with_new_times("crops/north", "crops/again")
    assert index("crops") == {"added": 4, "unchanged": 8} and stored()["crops/again/20.jpg"] == (None, MAY)
    assert index("backup/south", "--camera", "another") == {"added": 4}


def test_a_name_that_is_used_again_keeps_its_history(index, vehicles, embedder):
    index("crops", "--camera", "gate")
    for hour, vehicle in enumerate(("005", "006"), 1):
        shutil.copy(vehicles / vehicle / "20.jpg", "crops/north/20.jpg")
        os.utime("crops/north/20.jpg", (MAY + 3600 * hour,) * 2)
        assert index("crops") == {"added": 1, "kept": 1, "unchanged": 7}
    with Gallery("g") as gallery:
        hits = gallery.search(embedder.embed([vehicles / n / "20.jpg" for n in ("001", "005", "006")]), 1)
    assert hits.times == [[MAY], [MAY + 3600], [MAY + 7200]] and hits.cameras == [["gate"]] * 3
    assert [Path(key).name for (key,) in hits.keys] == [
        "20.jpg@20260501T083000Z",
        "20.jpg@20260501T093000Z",
        "20.jpg",
    ]
    assert index("crops", "--prune") == {"removed": 2, "unchanged": 8}


def test_files_that_swap_names_keep_their_own_times(index):
    index("crops")
    for source, target in ("20", "spare"), ("35", "20"), ("50", "35"), ("spare", "50"):
        os.rename(f"crops/north/{source}.jpg", f"crops/north/{target}.jpg")
    os.utime("crops/north/20.jpg")
    assert index("crops")["moved"] == 3 and len(stored()) == 8
    assert [stored()[f"crops/north/{name}.jpg"][1] - MAY for name in (20, 35, 50)] == [1, 2, 0]


def test_a_file_whose_pixels_are_the_same_is_the_same_sighting(index):
    index("crops")
    with open("crops/north/20.jpg", "ab") as file:
        file.write(b"a tag")
    assert index("crops") == {"unchanged": 8} and stored()["crops/north/20.jpg"] == (None, MAY)


@pytest.mark.parametrize("through", ["itself", "Parquet"])
def test_a_manifests_cameras_and_times_stay(index, vreid, through):
    Path("list.csv").write_text(
        "Path;Camera;Time\ncrops/north/20.jpg;north;2025-03-04 05:06:07\ncrops/south/20.jpg;;\n"
    )
    if through == "Parquet":
        pytest.importorskip("pyarrow")
        vreid("embed", "list.csv", "-o", "v.parquet")
    assert index("list.csv" if through == "itself" else "v.parquet") == {"added": 2}
    assert index("crops") == {"added": 6, "unchanged": 2}
    assert stored()["crops/north/20.jpg"] == ("north", datetime(2025, 3, 4, 5, 6, 7).timestamp())
    assert stored()["crops/south/20.jpg"] == (None, MAY + 4)
    found = vreid("search", "crops/south/20.jpg", "--gallery", "list.csv", "--until", "2025-03-04").out
    assert "north/20.jpg  north  2025-03-04 05:06:07" in found
    vreid("embed", "list.csv", "-o", "v.npz")
    assert len(np.load("v.npz")["vectors"]) == 2


def test_older_parquet_replaces_nothing(index, vreid, vehicles):
    pytest.importorskip("pyarrow")
    vreid("embed", "crops", "-o", "old.parquet")
    shutil.copy(vehicles / "005/20.jpg", "crops/north/20.jpg")
    index("crops", "--camera", "gate")
    before = stored()
    assert index("old.parquet") == {"older": 1, "unchanged": 7} and stored() == before


@pytest.mark.parametrize(
    "away", ["an empty mount point", "a broken link", "most of the folders", "everything"]
)
def test_prune_keeps_what_may_only_be_away(index, away):
    os.rename("crops/south", "disk")
    if away == "a broken link":
        os.symlink(os.path.abspath("disk"), "crops/south")
    else:
        shutil.copytree("disk", "crops/south/day")
        os.rename("crops/north/65.jpg", "crops/south/day/extra.jpg")
    index("crops")
    os.remove("crops/north/20.jpg")
    shutil.rmtree({"a broken link": "disk", "everything": "crops"}.get(away, "crops/south"))
    if away in ("an empty mount point", "everything"):
        os.makedirs("crops/lost+found" if away == "everything" else "crops/south/lost+found")

    counts = index("crops", "--prune", status=1)
    assert counts.get("removed", 0) == (away != "everything") and "--force" in index.err
    index("crops", "--prune", "--force")
    assert stored().keys() == set(map(str, Path("crops").glob("north/*")))


def test_prune_removes_a_deleted_folder_and_nothing_beside_or_added_by_hand(index):
    index("crops")
    os.rename("crops/south", "crops-2")
    index("crops-2")
    os.makedirs("crops/day")
    os.rename("crops/north/20.jpg", "crops/day/20.jpg")
    index("crops")
    shutil.rmtree("crops/day")
    shutil.rmtree("crops-2")
    with Gallery("g") as gallery:
        gallery.add(np.ones(SMALL.dim), os.path.abspath("crops/mine"))
    assert index("crops", "--prune") == {"removed": 1, "unchanged": 3} and len(stored()) == 8


def test_prune_with_a_manifest_and_beside_another_prune(index, monkeypatch):
    Path("crops/list.csv").write_text("path\nnorth/35.jpg\n")
    index("crops")
    os.remove("crops/north/20.jpg")
    assert index("crops/list.csv", "--prune") == {"removed": 1, "unchanged": 1}

    os.remove("crops/north/50.jpg")
    with Gallery("g") as gallery:
        monkeypatch.setattr(
            pruning, "_doubts", lambda *found: gallery.remove(os.path.abspath("crops/north/50.jpg")) or {}
        )
        assert pruning.prune(gallery, Path("crops")) == (0, []) and len(gallery) == 6


def test_indexing_reads_only_the_items_that_it_concerns(index, monkeypatch):
    with Gallery("g") as gallery:
        gallery.add(np.ones((5000, SMALL.dim)), [f"/elsewhere/{n}" for n in range(5000)], "a", stamps="1:1")
    connect, steps = sqlite3.connect, []

    def counting(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_progress_handler(lambda: steps.append(1), 1)
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert not main(["index", "crops", "-o", "g", "--prune"]) and 0 < len(steps) < 5000


def test_searching_with_the_default_model_does_not_claim_a_gallery(index, vreid, embedder):
    with Gallery("g") as gallery:
        gallery.add(np.ones(SMALL.dim), "by another model")
    vreid("search", "crops/north/20.jpg", "--gallery", "g")
    Gallery("g", replace(embedder.info, fingerprint="mine")).close()
    assert "model mine" in vreid("search", "crops/north/20.jpg", "--gallery", "g", status=1).err
