"""A gallery of format 1 is read as it is, and becomes one of format 2 with its first change."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import unpack_samples
from vreid_infer import Gallery, find_vehicles
from vreid_infer.retrieval.storage.schema import ADDED_IN_FORMAT_2

KILLED_AT_A_STATEMENT = """
import os, sys, numpy
from vreid_infer import Gallery
from vreid_infer.retrieval.storage import shared_file

connect = shared_file.connect

def watched(*arguments):
    db = connect(*arguments)
    db.set_trace_callback(lambda statement: statement.startswith(sys.argv[1]) and os.kill(os.getpid(), 9))
    return db

shared_file.connect = watched
gallery = Gallery("cars.gallery")
gallery.add(numpy.ones(gallery.info().dim), "new", times=1, ends=2)
"""


@pytest.fixture(autouse=True)
def old_gallery(tmp_path, monkeypatch):
    unpack_samples(tmp_path)
    monkeypatch.chdir(tmp_path)


def contents(gallery):
    items = [item for item in gallery.items() if item.key != "new"]
    keys = [item.key for item in items]
    threshold = gallery.search(gallery.vectors(keys[0]), cameras="north").threshold
    return items, gallery.vectors(keys).tolist(), list(map(gallery.thumbnail, keys)), threshold


def test_reading_changes_nothing_and_writing_loses_nothing():
    before = Path("cars.gallery").read_bytes()
    with Gallery("cars.gallery") as gallery:
        expected = contents(gallery)
        assert gallery.info().format == 1 and gallery.sightings()[1].end == 101.5 and find_vehicles(gallery)
        assert gallery.crops(expected[0][0].key) == []
        assert gallery.search(np.ones(gallery.info().dim), since=111).keys == [[expected[0][-1].key]]
        gallery.backup("copy")
    assert Path("cars.gallery").read_bytes() == before

    for name in "cars.gallery", "copy":
        with Gallery(name) as reader, Gallery(name) as writer:
            writer.add(np.ones(writer.info().dim), "new", times=1, ends=2)
            assert reader.info().format == 2 and contents(reader) == expected
            assert reader.sightings("new")[0].end == 2


@pytest.mark.parametrize(
    ("statement", "format"),
    [
        (ADDED_IN_FORMAT_2[4], 1),
        ("INSERT INTO sightings", 1),
        ("COMMIT", 1),
        ("PRAGMA wal_checkpoint(TRUNC", 2),
    ],
    ids=["amid the tables", "after them", "at the commit", "after it"],
)
def test_a_kill_leaves_one_format_or_the_other(statement, format):
    shutil.copy("cars.gallery", "original")
    script = KILLED_AT_A_STATEMENT
    if statement == "COMMIT":  # not that of an earlier read
        script = script.replace(
            "statement.startswith(sys.argv[1])", "statement == 'COMMIT' and db.total_changes"
        )
    assert subprocess.run([sys.executable, "-c", script, statement]).returncode == -signal.SIGKILL
    with Gallery("cars.gallery") as gallery, Gallery("original") as original:
        assert contents(gallery) == contents(original)
        assert (gallery.info().format, "new" in gallery) == (format, format == 2)
        gallery.add(np.ones(gallery.info().dim), "new", times=1, ends=3, replace=True)
        assert contents(gallery) == contents(original) and gallery.sightings("new")[0].end == 3


def test_copies_that_an_earlier_release_left_in_any_page_are_wiped():
    with closing(sqlite3.connect("cars.gallery")) as db:
        ((page,),) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'cameras'")
    with open("cars.gallery", "rb+") as file:
        file.seek((page - 1) * 16384 + 8000)
        file.write(b"a stray copy of a row")
    with Gallery("cars.gallery") as gallery:
        gallery.backup("copy")
        gallery.expire(0)
    assert b"stray copy" not in Path("cars.gallery").read_bytes() + Path("copy").read_bytes()
