"""A small search may skip its transaction. It must still see every change that was committed before it."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import clustered
from vreid_infer import Calibration, Gallery
from vreid_infer.retrieval.storage.database import Database

VECTORS = clustered(np.random.default_rng(0), 200, 32, 200)[0]
ADDING = """
import sys, numpy, vreid_infer
with vreid_infer.Gallery(sys.argv[1]) as gallery:
    gallery.add(numpy.ones(32), "from elsewhere")
"""


@pytest.fixture
def transactions(monkeypatch):
    begun, transaction = [], Database.transaction

    def counted(database, *arguments, **options):
        begun.append(database)
        return transaction(database, *arguments, **options)

    monkeypatch.setattr(Database, "transaction", counted)
    return begun


def settled(gallery, query, **options):
    """The third search, by when the first two have brought all that they need into memory."""
    return [gallery.search(query, 3, **options) for _ in range(3)][-1]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_repeated_search_reads_nothing(on_disk, tmp_path, transactions):
    with Gallery(tmp_path / "g" if on_disk else None) as gallery:
        gallery.add(VECTORS, map(str, range(200)), "north", 7)
        first = gallery.search(VECTORS[5], 3)
        transactions.clear()
        again = gallery.search(VECTORS[5], 3)
        assert not transactions
        assert (again.keys, again.cameras, again.times) == (first.keys, [["north"] * 3], [[7] * 3])
        assert gallery.search(VECTORS[5], 3, cameras="north").keys == first.keys
    with pytest.raises(ValueError, match="is closed"):
        gallery.search(VECTORS[5], 3)


@pytest.mark.parametrize("writer_is", ["itself in memory", "itself", "another"])
def test_each_change_is_seen_by_the_next_search(writer_is, tmp_path):
    rng, stored = np.random.default_rng(1), set()
    reader = Gallery(None if "memory" in writer_is else tmp_path / "g")
    writer = Gallery(tmp_path / "g") if writer_is == "another" else reader
    for row in rng.integers(0, 12, 40).tolist():
        settled(reader, VECTORS[row])
        if row in stored:
            writer.remove(str(row))
        else:
            writer.add(VECTORS[row], str(row))
        stored ^= {row}
        assert (reader.search(VECTORS[row], 1).keys == [[str(row)]]) == (row in stored)

    assert settled(reader, VECTORS[0]).threshold is None
    writer.calibrate(Calibration.fit(np.full(4096, 10), 0.05))
    assert reader.search(VECTORS[0], 3).threshold is not None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_change_is_seen_though_the_log_and_its_index_came_and_went(tmp_path):
    """A fork closes the reader's connections, so the other process deletes both files as it leaves."""
    with Gallery(tmp_path / "g") as gallery:
        gallery.add(VECTORS, map(str, range(200)))
    with Gallery(tmp_path / "g") as gallery:
        settled(gallery, np.ones(32))
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        subprocess.run([sys.executable, "-c", ADDING, tmp_path / "g"], check=True)
        assert os.listdir(tmp_path) == ["g"]
        assert len(gallery) == 201  # which connects again
        assert gallery.search(np.ones(32), 1).keys == [["from elsewhere"]]
