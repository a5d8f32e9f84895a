"""Backup, expiry, moving, export and upgrade."""

import csv
import json
import os
import shutil
import threading
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import TINY_FLAGS, film, write_tracks
from vreid_infer import Embedder, Gallery, read_dataset, upgrade_gallery
from vreid_infer.ingest import carrying
from vreid_infer.retrieval import upkeep
from vreid_infer.retrieval.storage.detail_table import Details
from vreid_infer.retrieval.storage.item_table import Item


@pytest.fixture
def mixed(vreid, vehicles):
    """The gallery g, of two tracks from a video and of four crops, all below the folder a."""
    shutil.copytree(vehicles / "001", "a/crops")
    film("a/north", (1, 2))
    vreid("index", "a/north.avi", "--tracks", "a/north.txt", "--start", "2026-05-01T08:00", "-o", "g")
    vreid("index", "a/crops", "--camera", "=gate", "-o", "g")


def everything(path):
    with Gallery(path) as gallery:
        return {one.key: (one, gallery.crops(one.key)) for one in gallery.sightings()}


def test_a_backup_beside_a_writer_is_one_whole_state(tmp_path):
    stop = threading.Event()
    with Gallery(tmp_path / "g") as gallery:
        os.chmod(tmp_path / "g", 0o600)

        def write():
            for batch in range(10**6):
                gallery.add(np.eye(10) + batch, [f"{batch}-{n}" for n in range(10)])
                if stop.is_set():
                    return

        gallery.add(np.eye(10), list("abcdefghij"))
        writer = threading.Thread(target=write)
        writer.start()
        try:
            for number in range(8):
                acknowledged = len(gallery)
                gallery.backup(tmp_path / f"copies/{number}")
                with Gallery(tmp_path / f"copies/{number}") as copy:
                    found = copy.search(np.ones(10), 10**6).keys[0]
                    assert len(found) == len(copy.items()) >= acknowledged and len(found) % 10 == 0
        finally:
            stop.set()
            writer.join()
    assert len(os.listdir(tmp_path / "copies")) == 8 and (tmp_path / "copies/0").stat().st_mode & 0o077 == 0


def test_a_backup_replaces_nothing_unasked(mixed, vreid):
    vreid("gallery", "backup", "g", "-o", "copy")
    assert everything("copy") == everything("g")
    assert "exists" in vreid("gallery", "backup", "g", "-o", "copy", status=1).err
    assert "the source" in vreid("gallery", "backup", "g", "-o", "g", "--overwrite", status=1).err
    vreid("gallery", "backup", "g", "-o", "copy", "--overwrite")
    info = json.loads(vreid("gallery", "info", "copy", "--json").out)
    assert (info["model"], info["items"], info["with_crops"]) == ("small", 6, 2)
    assert "=gate (4), north (2)" in vreid("gallery", "info", "copy").out


def test_a_backup_that_is_restored_beside_a_crashs_log_stays_as_it_was(tmp_path):
    with Gallery(tmp_path / "g") as gallery:
        gallery.add(np.ones(4), "a")
        gallery.backup(tmp_path / "restored")
        gallery.add(np.ones(4), "b")
        shutil.copy(tmp_path / "g-wal", tmp_path / "restored-wal")
    with pytest.warns(UserWarning, match="restored"), Gallery(tmp_path / "restored") as restored:
        assert [item.key for item in restored.items()] == ["a"]


def test_expiry_leaves_no_trace(mixed, vreid, monkeypatch):
    monkeypatch.setattr(upkeep, "ITEMS_AT_ONCE", 1)
    key = os.path.abspath("a/north.avi#1")
    with Gallery("g") as gallery:
        stamp = gallery.items()[0].stamp
        traces = [
            b"north",
            gallery.vectors(key).tobytes()[:64],
            gallery.crops(key)[0][-99:],
            stamp[6:38].encode(),
        ]
    assert all(trace in Path("g").read_bytes() for trace in traces)
    assert vreid("gallery", "expire", "g", "--older-than", "30d", "--dry-run").out.startswith("2 of 6")
    assert "in the past" in vreid("gallery", "expire", "g", "--before", "2999-01-01", status=1).err
    with Gallery("g") as gallery:
        assert gallery.expire(timedelta(days=30)) == 2 and len(gallery) == 4
        on_disk = b"".join(file.read_bytes() for file in Path().glob("g*"))
        assert not any(trace in on_disk for trace in traces)


def test_what_lasts_past_the_time_or_has_none_stays():
    gallery = Gallery()
    gallery.add(np.eye(4), list("abcd"), times=[1, 1, 5, None], ends=[4, 5, None, None])
    assert gallery.expire(5) == 1 and [item.key for item in gallery.items()] == list("bcd")
    gallery.expire(time.time() + 1e6)
    assert gallery.info().expired_before <= time.time()


def test_expired_images_do_not_come_back(mixed, vreid, vehicles):
    with Gallery("g") as gallery:
        gallery.expire(time.time())
    assert vreid("index", "a/crops", "-o", "g").out.endswith("4 expired; the gallery holds 0\n")
    shutil.copytree("a/crops", "fresh", copy_function=shutil.copyfile)
    shutil.copyfile(vehicles / "002/20.jpg", "fresh/new.jpg")
    for file in Path("fresh").iterdir():
        os.utime(file, (time.time() + 1,) * 2)
    assert vreid("index", "fresh", "-o", "g").out.endswith("4 expired; the gallery holds 1\n")


def test_moving_keeps_all_but_the_paths(mixed, vreid):
    with Gallery("g") as gallery:
        gallery.add(
            np.ones((3, 512)), [os.path.abspath(name) for name in ("a2/x.jpg", "a#b.jpg", "c/north.avi#1")]
        )
    before = everything("g")
    assert "Move the files first" in vreid("gallery", "move", "g", "a", "b", status=1).err
    os.rename("a", "b")
    os.mkdir("c")
    assert "is stored" in vreid("gallery", "move", "g", "a", "c", status=1).err and everything("g") == before
    assert vreid("gallery", "move", "g", "a/", "b").out == "moved 6 items\n"
    assert vreid("gallery", "move", "g", "a", "b").out == "moved 0 items\n"
    os.mkdir("d")
    assert "no item is from a" in vreid("gallery", "move", "g", "a", "d", status=1).err
    (moved, crops), (old, old_crops) = (
        everything("g")[os.path.abspath("b/north.avi#2")],
        before[os.path.abspath("a/north.avi#2")],
    )
    assert (moved.end, moved.box, crops) == (old.end, old.box, old_crops) and os.path.exists(moved.source)
    assert "4 unchanged" in vreid("index", "b/crops", "-o", "g").out


def test_moving_keeps_the_order_of_the_items_and_what_each_has(monkeypatch):
    monkeypatch.setattr(upkeep, "ITEMS_AT_ONCE", 3)
    gallery, names = Gallery(), list("hcafbged")
    vectors = np.random.default_rng(0).normal(size=(8, 16))
    pictures = [name.encode() for name in names]
    gallery.add(vectors, [f"/a/{name}" for name in names], times=0, ends=range(8), thumbnails=pictures)
    assert gallery.move("/a", "/b") == 8
    keys = [f"/b/{name}" for name in names]
    assert [(one.key, one.end) for one in gallery.sightings()] == list(zip(keys, range(8), strict=True))
    assert list(map(gallery.thumbnail, keys)) == pictures
    assert [best for (best,) in gallery.search(vectors, 1).keys] == keys


def test_an_export_holds_every_vector_label_and_picture(mixed, vreid):
    vreid("gallery", "export", "g", "-o", "out")
    with open("out/sightings.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    samples = read_dataset("out").samples()
    with Gallery("g") as gallery:
        assert np.array_equal(np.load("out/vectors.npy"), gallery.vectors(row["key"] for row in rows))
        for row in rows:
            pictures = [sample.path.read_bytes() for sample in samples if sample.vehicle == row["id"]]
            assert pictures == (gallery.crops(row["key"]) or [Path(row["key"]).read_bytes()])
    assert [row["camera"] for row in rows] == ["north"] * 2 + ["'=gate"] * 4
    assert "exists" in vreid("gallery", "export", "g", "-o", "out", status=1).err


def test_adapt_and_train_read_a_gallery(vreid, embedder):
    tracks = sorted(write_tracks(Path("tracks"), range(100)).iterdir())
    with Gallery("g", embedder.info) as gallery, gallery.records(write=True) as records:
        crops = [
            [file.read_bytes() for file in sorted(track.iterdir(), key=lambda file: int(file.stem))]
            for track in tracks
        ]
        items = [Item(track.name, "corner", 0, None) for track in tracks]
        records.add(np.eye(100, 512, dtype=np.float32), items, details=[Details(crops=own) for own in crops])
    assert "25 tracks kept aside" in vreid("adapt", "g", "-o", "adapted.onnx").out
    vreid("gallery", "export", "g", "-o", "out")
    vreid("train", "out", *TINY_FLAGS, "--max-steps", 1, "--out", "run")
    assert vreid("gallery", "upgrade", "g", "-o", "new", "--model", "adapted.onnx").out.startswith(
        "100 carried"
    )


def test_an_upgrade_names_what_it_leaves_and_spares_the_old_gallery(mixed, vreid):
    os.remove("a/north.avi")
    os.remove("a/crops/20.jpg")
    shutil.copy("a/crops/50.jpg", "a/crops/35.jpg")
    Path("notes.txt").write_text("no picture")
    with Gallery("g") as gallery:
        gallery.add(np.ones(512), "notes.txt")
        gallery.expire(1000)
    before = Path("g").read_bytes()
    out, err = vreid("gallery", "upgrade", "g", "-o", "new", "--model", "small-1", status=1)
    assert out.startswith("4 carried over, 0 there already, 3 left") and Path("g").read_bytes() == before
    assert all(name in err for name in ("20.jpg", "35.jpg", "notes.txt"))
    assert everything("new").items() <= everything("g").items()
    with Gallery("new") as new:
        assert (new.info().model, new.info().expired_before) == ("small-1", 1000)
        (found,) = new.search(Embedder("small-1").embed("a/crops/65.jpg"), 1, cameras="north").keys
        assert found == [os.path.abspath("a/north.avi#1")]
    assert "the source" in vreid("gallery", "upgrade", "g", "-o", "g", status=1).err


def test_an_interrupted_upgrade_resumes(mixed, embedder, monkeypatch):
    def interrupt(count):
        raise KeyboardInterrupt

    monkeypatch.setattr(carrying, "COMMIT_EVERY", 4)
    with Gallery("g") as gallery:
        with pytest.raises(KeyboardInterrupt):
            upgrade_gallery(gallery, "new", embedder, progress=interrupt)
        result = upgrade_gallery(gallery, "new", embedder)
        assert (result.already, result.carried, result.left) == (4, 2, {})
        keys = [item.key for item in gallery.items()]
        with Gallery("new") as new:
            assert (new.vectors(keys) * gallery.vectors(keys)).sum(1).min() > 0.98
