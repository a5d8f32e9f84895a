from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vreid_infer import Gallery


@pytest.mark.parametrize("seed", range(4))
def test_search_equals_brute_force_through_adds_and_removes(seed):
    rng = np.random.default_rng(seed)
    gallery, stored = Gallery(), {}
    for turn in range(8):
        added = {f"{turn}-{n}": rng.normal(size=16) for n in range(rng.integers(1, 900))}
        gallery.add(list(added.values()), added)
        stored |= added
        gone = rng.choice(list(stored), len(stored) // 9, replace=False)
        gallery.remove(gone)
        for key in gone:
            del stored[key]
        query, k = rng.normal(size=16), int(rng.integers(1, 12))
        cosines = {key: v @ query / np.linalg.norm(v) / np.linalg.norm(query) for key, v in stored.items()}
        best = sorted(cosines, key=cosines.get, reverse=True)[:k]
        hits = gallery.search(query, k)
        assert (hits.keys, len(gallery)) == ([best], len(stored))
        np.testing.assert_allclose(hits.scores[0], [cosines[key] for key in best], atol=1e-6)


def test_small_galleries_ties_and_labels(embedder):
    assert Gallery(model=embedder.info).search(np.ones((2, 512))).keys == [[], []]
    with Gallery() as gallery:
        gallery.add([[0, 1], [2, 0], [1, 0]], ["a", "b", "c"], cameras=["x", "y", "z"], times=[1, 2, 3])
        hits = gallery.search([1, 0], k=9)
        assert (hits.keys, hits.cameras, hits.times) == ([["b", "c", "a"]], [["y", "z", "x"]], [[2, 3, 1]])
    with pytest.raises(ValueError, match="closed"):
        gallery.search([1, 0])


@pytest.mark.parametrize(
    ("vectors", "keys"),
    [
        ([[1, 0], [np.nan, 0]], ["b", "c"]),
        ([[1, 0], [0, 0]], ["b", "c"]),
        ([[1, 0, 0]], ["b"]),
        ([[1, 0], [0, 1]], ["b", "a"]),
        ([[1, 0], [0, 1]], ["b", "b"]),
        ([[1, 0], [0, 1]], "bc"),
        ([[1, 0]], [7]),
    ],
)
def test_a_refused_batch_stores_nothing(vectors, keys):
    gallery = Gallery()
    gallery.add([1, 1], "a")
    with pytest.raises((ValueError, TypeError), match="expected"):
        gallery.add(vectors, keys)
    with pytest.raises(KeyError):
        gallery.remove(["a", "b"])
    assert gallery.search([1, 0]).keys == [["a"]]


def test_threads_add_remove_and_search_together():
    vectors, gallery = np.random.default_rng(0).normal(size=(400, 32)), Gallery()

    def work(n):
        gallery.add(vectors[n], str(n))
        found = gallery.search(vectors[n], 1).keys
        if n % 2:
            gallery.remove(str(n))
        return found == [[str(n)]]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(400)))
    assert len(gallery) == 200
