"""A gallery as a service uses it: with forks, backups, crashes, busy readers and removals."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import as_a_user
from vreid_infer import Gallery
from vreid_infer.retrieval.storage import shared_file

PRELUDE = """
import ctypes, glob, os, shutil, signal, subprocess, sys, threading
import numpy as np
from vreid_infer import Gallery
signal.alarm(200)
V = np.random.default_rng(0).normal(size=(5000, 32))
def add(gallery, numbers):
    for n in numbers:
        gallery.add(V[n], f"k{n}")
def crash():
    os._exit(0)
"""
VECTORS = np.random.default_rng(0).normal(size=(5000, 32))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(code, *before):
    return subprocess.check_output([*before, sys.executable, "-c", PRELUDE + code], text=True)


def numbers_in(path="g"):
    """Each is checked by searching for its vector."""
    with Gallery(path) as gallery:
        numbers = sorted(int(item.key[1:]) for item in gallery.items())
        assert gallery.search(VECTORS[numbers], 1).keys == [[f"k{n}"] for n in numbers]
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return numbers


def all_bytes():
    return b"".join(file.read_bytes() for file in Path().glob("g*"))


@contextmanager
def stuck_reader(gallery):
    reading, may_finish = threading.Event(), threading.Event()

    def read():
        with gallery.records() as records:
            before = records.keys_from("")
            reading.set()
            may_finish.wait()
            seen.append(records.keys_from("") == before and all(records.vector(key).any() for key in before))

    seen = []
    thread = threading.Thread(target=read)
    thread.start()
    reading.wait()
    try:
        yield
    finally:
        may_finish.set()
        thread.join()
    assert seen == [True]


@pytest.mark.parametrize("fork", ["os.fork()", "ctypes.PyDLL(None).fork()"])
@pytest.mark.parametrize("gallery", ["inherited", "Gallery('g')"])
def test_a_child_keeps_adding_after_its_parent_has_closed(fork, gallery):
    run(f"""
inherited = Gallery("g")
add(inherited, [0])
started, closed = os.pipe(), os.pipe()
if not {fork}:
    own = {gallery}
    add(own, [1])
    os.write(started[1], b".")
    os.read(closed[0], 1)
    add(own, range(2, 50))
    crash()
os.read(started[0], 1)
inherited.close()
os.write(closed[1], b".")
assert os.wait()[1] == 0
""")
    assert numbers_in() == list(range(50))


def test_closing_after_the_children_have_gone_leaves_one_whole_file():
    run("""
with Gallery("g") as gallery:
    if not os.fork():
        add(gallery, range(5))
        crash()
    os.wait()
""")
    assert os.listdir() == ["g"] and numbers_in() == list(range(5))


@pytest.mark.parametrize("path", ["'g'", "None"])
def test_forks_while_other_threads_write_and_search(path):
    run(f"""
gallery, done = Gallery({path}), threading.Event()
add(gallery, [0])
def work(n):
    while not done.is_set():
        gallery.add(V[n], f"k{{n}}", replace=True)
        gallery.search(V[n])
threads = [threading.Thread(target=work, args=(n,)) for n in (1, 2)]
[thread.start() for thread in threads]
statuses = []
for n in range(3, 30):
    if not os.fork():
        signal.alarm(60)
        add(gallery, [n])
        os._exit(gallery.search(V[[0, n]], 1).keys != [["k0"], [f"k{{n}}"]])
    statuses.append(os.wait()[1])
done.set()
[thread.join() for thread in threads]
assert not any(statuses) and len(gallery) == (30 if {path} else 3)
""")


def test_approximate_search_works_after_a_fork():
    pytest.importorskip("faiss")
    run("""
from vreid_infer.retrieval import approximate
approximate.FROM_ITEMS = 1000
gallery = Gallery("g")
gallery.add(V, [f"k{n}" for n in range(5000)])
gallery.search(V[:99], 1, approximate=True)
if not os.fork():
    signal.alarm(60)
    os._exit(gallery.search(V[:99], 1, approximate=True).keys[7] != ["k7"])
assert os.wait()[1] == 0
""")


def test_writers_that_copy_their_gallery_all_the_time_lose_nothing():
    run("""
def copy_for_ever():
    while True:
        for name in "g", "g-wal", "g-shm":
            try:
                open(name, "rb").close()
            except FileNotFoundError:
                pass
for first in range(3):
    if not os.fork():
        threading.Thread(target=copy_for_ever, daemon=True).start()
        sys.setswitchinterval(0.0001)
        for n in range(first, 150, 3):
            with Gallery("g") as gallery:
                add(gallery, [n, n + 1000])
                gallery.remove(f"k{n + 1000}")
                assert gallery.search(V[n], 1).keys == [[f"k{n}"]]
        crash()
assert not any(os.wait()[1] for _ in range(3))
""")
    assert numbers_in() == list(range(150))


def test_another_program_that_looks_at_a_copied_gallery_does_not_delete_its_log():
    with Gallery("g") as gallery:
        gallery.add(VECTORS[0], "k0")
        all_bytes()
        look = "import sqlite3; print(*sqlite3.connect('g').execute('SELECT key FROM items'))"
        assert run(look) == "('k0',)\n"
        gallery.add(VECTORS[1], "k1")
        assert run("print(len(Gallery('g')))") == "2\n"


def test_processes_that_create_and_close_a_gallery_at_once_leave_one_whole_file():
    run("""
import multiprocessing
together = multiprocessing.Barrier(4)
for n in range(4):
    if not os.fork():
        for trial in range(25):
            together.wait(60)
            with Gallery(f"g{trial}") as gallery:
                add(gallery, [n])
        crash()
assert not any(os.wait()[1] for _ in range(4))
""")
    assert len(os.listdir()) == 25 and all(numbers_in(name) == [0, 1, 2, 3] for name in os.listdir())


@pytest.mark.parametrize("restore", [shutil.copyfile, os.replace])
@pytest.mark.parametrize("copy", ["earlier", "of another gallery", "from before marks"])
def test_a_restored_copy_is_not_mixed_with_a_crashs_leftovers(restore, copy):
    run("add(Gallery('g'), range(10))")
    shutil.copy("g", "backup")
    if copy == "of another gallery":
        run("os.remove('backup'); add(Gallery('backup'), range(10))")
    elif copy == "from before marks":
        with closing(sqlite3.connect("backup")) as db:
            db.execute("DROP VIEW lineage")
    run("add(Gallery('g'), range(10, 300))")
    run("gallery = Gallery('g'); add(gallery, range(300, 320)); crash()")
    shutil.copy("g", "crashed")

    restore("backup", "g")
    with pytest.warns(UserWarning, match="was restored"):
        assert numbers_in() == list(range(10))
    (aside,) = Path().glob("g-wal.*")
    aside.rename("crashed-wal")
    assert numbers_in("crashed") == list(range(320))


def test_a_crash_while_the_log_is_being_copied_loses_nothing():
    run("""
from vreid_infer.retrieval.storage import checkpoint
gallery = Gallery("g")
gallery.add(V[:900], [f"k{n}" for n in range(900)])
before = open("g", "rb").read()
def half_copied(*arguments):
    with open("g", "rb+") as file:
        file.seek(16384)
        file.write(before[16384:])
        file.truncate()
    crash()
checkpoint._wipe_gaps = half_copied
gallery.remove("k899")
""")
    assert numbers_in() == list(range(899)) and b"k899" not in all_bytes()


def test_a_gallery_that_is_replaced_while_open_refuses_to_write():
    run("add(Gallery('other'), [5])")
    with Gallery("g") as gallery:
        gallery.add(VECTORS[0], "k0")
        os.replace("other", "g")
        with pytest.raises(RuntimeError, match="replaced while it was open"):
            gallery.add(VECTORS[1], "k1")
    with pytest.warns(UserWarning):
        assert numbers_in() == [5]


def test_removal_in_any_order_leaves_no_trace():
    rng, count = np.random.default_rng(0), 4000
    vectors = rng.normal(size=(count, 512))
    with Gallery("g") as gallery:
        gallery.add(
            vectors,
            [f"KEY{n:04}" for n in range(count)],
            [f"CAMERA{n:04}" for n in range(count)],
            thumbnails=[b"PICTURE%04d" % n * int(rng.integers(1, 300)) for n in range(count)],
        )
        with gallery.records() as records:
            samples = [records.vector(f"KEY{n:04}")[200:202].view("u8")[0] for n in range(count)]
        order = rng.permutation(count).tolist()
        for start in range(0, 3500, 50):
            gallery.remove([f"KEY{n:04}" for n in order[start : start + 50]])
        content, kept = all_bytes(), set(order[3500:])
        for label in b"KEY", b"CAMERA", b"PICTURE":
            assert set(map(int, re.findall(label + rb"(\d{4})", content))) == kept
        words = [np.frombuffer(content, "u8", len(content) // 8 - 1, offset) for offset in range(8)]
        assert np.intersect1d(samples, words).tolist() == sorted(samples[n] for n in kept)
        assert gallery.search(vectors[order[3500:]], 1).keys == [[f"KEY{n:04}"] for n in order[3500:]]
    with closing(sqlite3.connect("g")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_reader_that_held_an_erasure_up_finishes_it():
    with Gallery("g") as reader:
        reader.add(VECTORS[:2], ["SECRET", "other"], ["HIDDEN", "north"])
        with stuck_reader(reader), Gallery("g") as writer:
            all_bytes()  # which drops SQLite's own locks
            writer.remove("SECRET")
            assert b"SECRET" in all_bytes()
        assert not re.search(b"SECRET|HIDDEN", all_bytes()) and not os.path.exists("g-erase")


def test_the_log_stays_small_beside_readers_that_overlap(monkeypatch):
    monkeypatch.setattr(shared_file, "EMPTY_LOG_FROM", 2**19)
    monkeypatch.setattr(shared_file, "USUAL_PATIENCE", 30)
    done = threading.Event()

    def read():
        while not done.is_set():
            with gallery.records() as records:
                records.get("k0")
                done.wait(0.003)

    with Gallery("g") as gallery:
        readers = [threading.Thread(target=read) for _ in range(3)]
        for reader in readers:
            reader.start()
        try:
            sizes = [gallery.add(VECTORS[n], f"k{n}") or os.path.getsize("g-wal") for n in range(200)]
        finally:
            done.set()
            for reader in readers:
                reader.join()
    assert max(sizes) < 2**20


def test_memory_and_the_number_of_blocks_follow_the_items_under_replacement():
    rng, count, gallery = np.random.default_rng(0), 30_000, Gallery()
    gallery.add(rng.normal(size=(count, 64)), map(str, range(count)))
    for size in [2] * 40 + [3000] * 40:
        keys = map(str, rng.choice(count, size, replace=False))
        gallery.add(rng.normal(size=(size, 64)), keys, replace=True)
        gallery.search(np.ones(64))
        blocks = gallery._searcher._block_cache._blocks.values()
        arenas = {id(block.codes.base): len(block.codes.base) for block in blocks}
        assert sum(arenas.values()) < 1.2 * count and len(blocks) < 2.5 * count / 2048


@pytest.mark.parametrize("left", ["nothing", "a log", "a log and its index", "a writer"])
def test_a_gallery_in_a_read_only_folder_can_be_searched(left, tmp_path):
    ending = "gallery.close()" if left == "nothing" else "crash()"
    run(f"gallery = Gallery('disc/g'); add(gallery, range(9)); {ending}")
    if left == "a log":
        os.remove("disc/g-shm")
    writer = Gallery("disc/g") if left == "a writer" else None
    before = {file: file.read_bytes() for file in Path("disc").iterdir()}
    for file in before:
        file.chmod(0o444)
    os.chmod("disc", 0o555)
    code = """
from vreid_infer import ModelInfo
with Gallery("disc/g", ModelInfo("sdlau", 96, 32, None, fingerprint="abc")) as gallery:
    print(len(gallery), gallery.search(V[8], 1).keys)
    try:
        add(gallery, [9])
    except PermissionError as error:
        print(error)
"""
    assert re.match(r"9 \[\['k8'\]\]\n.*read-only", run(code, *as_a_user()))
    assert {file: file.read_bytes() for file in Path("disc").iterdir()} == before
    os.chmod("disc", 0o755)
    del writer
