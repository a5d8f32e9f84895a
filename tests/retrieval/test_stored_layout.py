"""What the approximate search has learned is kept in the gallery, until an item is erased."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.helpers import clustered
from vreid_infer import Gallery
from vreid_infer.retrieval import approximate

pytest.importorskip("faiss")
VECTORS = clustered(np.random.default_rng(0), 6100, 32, 150)[0]
QUERIES, ITEMS = VECTORS[:100], VECTORS[100:]


@pytest.fixture
def learned(monkeypatch):
    """The layouts that have been learned so far."""
    layouts, learn = [], approximate.learn

    def noted(*arguments):
        layout, index = learn(*arguments)
        layouts.append(layout)
        return layout, index

    monkeypatch.setattr(approximate, "FROM_ITEMS", 1000)
    monkeypatch.setattr(approximate, "learn", noted)
    return layouts


@pytest.fixture
def path(tmp_path):
    with Gallery(tmp_path / "cars.gallery") as gallery:
        gallery.add(ITEMS, map(str, range(len(ITEMS))))
    return tmp_path / "cars.gallery"


def search(path):
    with Gallery(path) as gallery:
        rough, exact = (gallery.search(QUERIES, approximate=mode).keys for mode in (True, False))
    assert np.mean([len(set(one) & set(other)) for one, other in zip(rough, exact, strict=True)]) >= 9.8
    return rough


def is_in_the_files(path, layout):
    content = b"".join(file.read_bytes() for file in path.parent.iterdir())
    return any(centre.tobytes() in content for centre in layout.centres)


def test_it_is_learned_once_and_follows_changes(path, learned):
    assert search(path) == search(path) and len(learned) == 1
    with Gallery(path) as gallery:
        gallery.add(QUERIES[:50], map(str, range(25, 75)), replace=True)
        gallery.add(QUERIES[50], "new")
    assert [keys[0] for keys in search(path)[49:51]] == ["74", "new"] and len(learned) == 1
    with Gallery(path) as gallery:
        gallery.add(-ITEMS[:2000], map("opposite {}".format, range(2000)))
    assert search(path) == search(path) and len(learned) == 2


def test_an_erasure_takes_it_away(path, learned):
    search(path)
    assert is_in_the_files(path, learned[0])
    with Gallery(path) as gallery:
        gallery.remove("7")
    assert not is_in_the_files(path, learned[0])


def test_it_is_not_stored_if_an_item_was_erased_meanwhile(path, learned, monkeypatch):
    save = approximate.ApproximateScanner.save

    def save_late(*arguments):
        with Gallery(path) as other:
            other.remove("7")
        save(*arguments)

    monkeypatch.setattr(approximate.ApproximateScanner, "save", save_late)
    with Gallery(path) as gallery:
        gallery.search(QUERIES, approximate=True)
    assert not is_in_the_files(path, learned[0])


def test_a_damaged_one_is_learned_again(path, learned):
    search(path)
    with closing(sqlite3.connect(path)) as db, db:
        content = bytearray(db.execute("SELECT content FROM layout").fetchone()[0])
        content[len(content) // 2] ^= 1
        db.execute("UPDATE layout SET content = ?", (bytes(content),))
    assert search(path) == search(path) and len(learned) == 2
