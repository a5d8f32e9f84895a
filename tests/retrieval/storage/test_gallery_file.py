import os
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from vreid_infer import Gallery, ModelInfo
from vreid_infer.retrieval.storage import database

MODEL = ModelInfo("sdlau", 96, 16, None, fingerprint="abc")
VECTORS = np.random.default_rng(0).normal(size=(3000, 16))
KEYS = [f"car {n}" for n in range(3000)]

# Kills children as they follow a seeded plan. Each acknowledges a step through a pipe once it has returned.
KILLER = """
import os, random, signal, sys, time
import numpy as np
from vreid_infer import Gallery

def plan(state, seed):
    rng, state = random.Random(seed), set(state)
    for step in range(10_000):
        if state and rng.random() < 0.4:
            change = "remove", rng.sample(sorted(state), min(len(state), rng.randint(1, 60)))
        else:
            change = "add", [f"{seed} {step} {n}" for n in range(rng.choice([1, 3, 60]))]
        state = state ^ set(change[1])
        yield *change, state

def vectors(keys):
    return [np.random.default_rng(list(map(int, key.split()))).normal(size=16) for key in keys]

state, largest = set(), 0
for seed in range(200):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, b"s")
        gallery = Gallery(sys.argv[1])
        for kind, keys, _ in plan(state, seed):
            gallery.add(vectors(keys), keys) if kind == "add" else gallery.remove(keys)
            os.write(writer, b".")
        os._exit(1)
    os.close(writer)
    os.read(reader, 1)
    done = len(os.read(reader, seed % 2))  # half of the children get past opening, however slow the disk
    time.sleep(random.Random(seed).uniform(0, 0.03))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    done += len(os.read(reader, 100_000))
    os.close(reader)
    allowed = [state] + [after for _, (_, _, after) in zip(range(done + 1), plan(state, seed))]
    with Gallery(sys.argv[1]) as gallery:
        state = {item.key for item in gallery.items()}
        assert state in allowed[done:] and len(gallery) == len(state), seed
        if some := sorted(state)[-5:]:
            assert gallery.search(vectors(some), 1).keys == [[key] for key in some], seed
    largest = max(largest, len(state))
assert largest >= 60
"""


@pytest.fixture
def path(tmp_path):
    with Gallery(tmp_path / "cars.gallery", MODEL) as gallery:
        gallery.add(VECTORS, KEYS, "north", range(3000))
    return tmp_path / "cars.gallery"


def test_it_reopens_whole_as_one_file(path):
    assert os.listdir(path.parent) == [path.name]
    with Gallery(path, replace(MODEL, precision="int8")) as gallery:
        hits = gallery.search(VECTORS[2999], 1)
        assert (len(gallery), hits.keys, hits.cameras, hits.times) == (
            3000,
            [["car 2999"]],
            [["north"]],
            [[2999]],
        )


def test_another_model_is_refused(path):
    with pytest.raises(ValueError, match=r"model abc, but this is xyz"):
        Gallery(path, replace(MODEL, fingerprint="xyz"))


def test_removal_erases(path):
    with Gallery(path) as gallery:
        gallery.remove("car 1234")
    assert b"car 1234" not in path.read_bytes() and b"car 1235" in path.read_bytes()


def test_a_reader_sees_another_writers_changes(path):
    with Gallery(path) as reader, Gallery(path) as writer:
        assert reader.search(VECTORS[5], 1).keys == [["car 5"]]
        writer.remove("car 5")
        writer.add(VECTORS[5], "again")
        assert reader.search(VECTORS[5], 1).keys == [["again"]]


def test_during_a_write_searches_run_and_a_second_writer_times_out(path, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.05)
    other = sqlite3.connect(path, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    other.execute("DELETE FROM items")
    with Gallery(path, MODEL) as gallery:
        assert gallery.search(VECTORS[5], 1).keys == [["car 5"]]
        with pytest.raises(TimeoutError, match="another process"):
            gallery.add(VECTORS[0], "new")
    other.close()


def test_processes_create_and_fill_one_gallery_together(tmp_path):
    code = (
        "import sys, time; from vreid_infer import Gallery;"
        "time.sleep(max(0, float(sys.argv[3]) - time.time()));"
        "g = Gallery(sys.argv[1]); [g.add([1, n], f'{sys.argv[2]}{n}') for n in range(50)]"
    )
    start = str(time.time() + 1)
    writers = [subprocess.Popen([sys.executable, "-c", code, tmp_path / "g", name, start]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    with Gallery(tmp_path / "g") as gallery:
        assert len(gallery) == len(gallery.search([1, 0], 999).keys[0]) == 150


def test_200_kills_lose_nothing_acknowledged(tmp_path):
    subprocess.run([sys.executable, "-c", KILLER, tmp_path / "g"], check=True)


@pytest.mark.parametrize("limit", ["file size", "pages"])
def test_a_full_disk_loses_nothing(path, limit):
    """A limit on file size fails the write; one on pages gives the "disk is full" of SQLite."""
    code = """
import resource, sys, numpy
from vreid_infer import Gallery
gallery, acknowledged = Gallery(sys.argv[1]), 0
if sys.argv[2] == "pages":
    with gallery._database.transaction() as db:
        db.execute("PRAGMA max_page_count = 80")
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
try:
    for n in range(1000):
        gallery.add(numpy.ones((200, 16)), [f"{n} {m}" for m in range(200)])
        acknowledged += 200
except OSError as error:
    print(acknowledged, len(gallery), error)
"""
    output = subprocess.run(
        [sys.executable, "-c", code, path, limit], check=True, capture_output=True, text=True
    ).stdout
    acknowledged, seen = map(int, output.split()[:2])
    with Gallery(path) as gallery:
        assert acknowledged and len(gallery) == seen == 3000 + acknowledged and "free space" in output
        gallery.add(VECTORS[0], "there is room again")


def test_damage_gives_an_error_or_changes_nothing(path):
    def answers():
        with Gallery(path, MODEL) as gallery:
            return gallery.search(VECTORS[:2], 3000).keys

    expected, whole, rng, errors = answers(), path.read_bytes(), np.random.default_rng(0), 0
    for at in rng.integers(100, len(whole), 40).tolist():
        path.write_bytes(whole[:at] if at % 4 == 0 else whole[:at] + rng.bytes(8) + whole[at + 8 :])
        try:
            assert answers() == expected
        except ValueError as error:
            assert "cars.gallery: damaged" in str(error)
            errors += 1
    assert errors > 15


def test_other_files_are_refused_and_left_alone(path, tmp_path):
    (tmp_path / "notes.txt").write_text("not a gallery\n" * 99)
    for name, statement in ("other.db", "CREATE TABLE t (x)"), (path.name, "PRAGMA user_version = 3"):
        db = sqlite3.connect(tmp_path / name)
        db.execute(statement)
        db.close()
    for name, cause in ("notes.txt", "no gallery"), ("other.db", "another program"), (path.name, "Upgrade"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(ValueError, match=cause):
            Gallery(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
