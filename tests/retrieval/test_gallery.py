import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import numpy as np
import pytest

from tests.helpers import clustered
from vreid_infer import Gallery, ModelInfo, _native
from vreid_infer.retrieval import approximate, nearest
from vreid_infer.retrieval.storage import item_cache
from vreid_infer.support.arrays import unit_rows
from vreid_infer.train.inference.gallery_scan import TorchScanner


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
    assert Gallery(model=embedder.info).search(np.ones((2, embedder.info.dim))).keys == [[], []]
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


@pytest.mark.parametrize("on_disk", [False, True])
def test_threads_add_remove_and_search_together(on_disk, tmp_path):
    vectors, gallery = (
        np.random.default_rng(0).normal(size=(400, 32)),
        Gallery(tmp_path / "g" if on_disk else None),
    )

    def work(n):
        gallery.add(vectors[n], str(n))
        found = gallery.search(vectors[n], 1).keys
        if n % 2:
            gallery.remove(str(n))
        return found == [[str(n)]]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(400)))
    assert len(gallery) == 200


def filled(vectors, **labels):
    gallery = Gallery(threads=2)
    gallery.add(vectors, map(str, range(len(vectors))), **labels)
    return gallery


def assert_exact(hits, queries, vectors, k, allowed=True):
    """The k best true scores, each at an item that really has it."""
    scores = np.where(allowed, queries.astype(float) @ vectors.T.astype(float), -np.inf)
    best = -np.sort(-scores)[:, :k]
    assert all(len(set(row)) == k for row in hits.keys)
    np.testing.assert_allclose(np.take_along_axis(scores, np.array(hits.keys, int), 1), best, atol=3e-7)
    np.testing.assert_allclose(hits.scores, best, atol=1e-6)


@pytest.fixture(params=[*_native.scan_variants(), "torch"])
def every_scan(request, monkeypatch):
    if request.param == "torch":
        monkeypatch.setattr("vreid_infer.retrieval.searching.scan", TorchScanner("cpu"))
    else:
        monkeypatch.setattr(nearest, "VARIANT", request.param)


@pytest.mark.parametrize("dim", [3, 100, 512])
def test_every_scan_is_exact(every_scan, dim):
    vectors = clustered(np.random.default_rng(dim), 5300, dim, 40)[0]
    vectors[::50] = np.eye(dim)[np.arange(106) % dim]  # the coarsest codes
    gallery = filled(vectors[300:])
    for count, k in (1, 10), (2, 1), (1, 40), (4, 1500), (5, 700), (17, 10), (33, 3), (300, 10):
        assert_exact(gallery.search(vectors[:count], k), vectors[:count], vectors[300:], k)


def test_near_duplicates_stay_exact_when_they_overflow_the_budget(every_scan, monkeypatch):
    monkeypatch.setattr(nearest, "CANDIDATE_BUDGET", 5000)
    vectors = clustered(np.random.default_rng(0), 3020, 64, 1, spread=0.004)[0]
    assert_exact(filled(vectors[20:]).search(vectors[:20]), vectors[:20], vectors[20:], 10)
    assert filled(np.tile(vectors[0], (3000, 1))).search(vectors[1], 3).keys == [["0", "1", "2"]]


def test_filters_apply_before_the_top_k(every_scan):
    rng = np.random.default_rng(0)
    vectors, cameras, times = clustered(rng, 5000, 32, 9)[0], rng.integers(0, 40, 5000), np.arange(5000)
    gallery = filled(vectors, cameras=cameras, times=times)
    gallery.add(vectors[0], "no camera, no time")
    since = datetime.fromtimestamp(1000, timezone.utc)
    hits = gallery.search(
        vectors[:7], 5, cameras=[3, "17"], since=since, until=np.datetime64(datetime.fromtimestamp(4000))
    )
    assert_exact(hits, vectors[:7], vectors, 5, np.isin(cameras, [3, 17]) & (times >= 1000) & (times <= 4000))
    assert_exact(gallery.search(vectors[0], 5, cameras=3), vectors[:1], vectors, 5, cameras == 3)
    assert gallery.search(vectors[0], since=7, until=7).keys == [["7"]]
    assert gallery.search(vectors[:2], cameras=3, since=9000).keys == [[], []]
    for bad in dict(since=2, until=1), dict(since="yesterday"), dict(since=datetime.min):
        with pytest.raises(ValueError, match="expected"):
            gallery.search(vectors[0], **bad)


def test_a_tracklet_pools_into_one_query():
    gallery = filled(np.array([[1, 0], [0, 1], [1, 1]]))
    assert gallery.search([[9, 0], [0, 1]], 1, pool=True).keys == [["2"]]


def test_replacing_a_key():
    gallery = filled(np.eye(2))
    gallery.add([0, 1], "0", "north", replace=True)
    assert len(gallery) == 2 and gallery.search([0, 1]).cameras == [[None, "north"]]


def test_the_approximate_mode_follows_changes(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(approximate, "FROM_ITEMS", 1000)
    vectors = clustered(np.random.default_rng(0), 8100, 32, 200)[0]
    gallery, queries = filled(vectors[100:]), vectors[:100]

    def recall():
        pairs = zip(gallery.search(queries).keys, gallery.search(queries, approximate=True).keys, strict=True)
        return np.mean([len(set(exact) & set(rough)) / 10 for exact, rough in pairs])

    assert recall() >= 0.98
    index = gallery._searcher._approximate._built[0]
    assert index.nprobe < index.nlist / 2
    gallery.remove({keys[0] for keys in gallery.search(queries).keys})
    gallery.add(queries, [f"new {n}" for n in range(100)])
    assert recall() >= 0.98 and gallery._searcher._approximate._built[0] is index
    assert gallery.search(queries[5], 1, approximate=True).keys == [["new 5"]]


@pytest.mark.parametrize("kept", [0, 40, 64])
def test_rows_in_memory_follow_every_change(kept, monkeypatch):
    """Ids run far past the number of slots, while the items that remain fit them or just fail to."""
    monkeypatch.setattr(item_cache, "KEPT_ROWS", kept)
    rng, gallery, stored = np.random.default_rng(0), Gallery(), {}
    for step in range(150):
        key = str(step - int(rng.integers(3)))
        stored[key] = clustered(rng, 1, 8, 1)[0][0], step
        gallery.add(stored[key][0], key, times=step, replace=True)
        for old in [key for key, (_, seen) in stored.items() if seen < step - 30 - step % 20]:
            gallery.remove(old)
            del stored[old]
        hits = gallery.search(query := clustered(rng, 1, 8, 1)[0][0], 99)
        best = sorted(stored, key=lambda key: -stored[key][0] @ query)
        assert hits.keys == [best] and hits.times == [[stored[key][1] for key in best]]


def test_a_mistyped_camera_is_an_error_that_lists_the_known_ones():
    assert Gallery().search([1, 0], cameras="north").keys == [[]]
    gallery = filled(np.eye(4), cameras=["north", "south", "gone", float("nan")])
    gallery.remove("2")
    assert gallery.cameras() == ["north", "south"]
    for cameras in "North", ["north", "gone"]:
        with pytest.raises(ValueError, match=r"\('north', 'south'\), got '(North|gone)'"):
            gallery.search(np.ones(4), cameras=cameras)


def test_every_kind_of_naive_time_is_local(monkeypatch):
    pandas = pytest.importorskip("pandas")
    text = "2026-07-01T08:30:00"
    times = [
        datetime.fromisoformat(text),
        np.datetime64(text),
        np.datetime64(text, "ns"),
        pandas.Timestamp(text),
    ]
    times.append(pandas.Timestamp(f"{text}+09:00"))
    try:
        monkeypatch.setenv("TZ", "JST-9")
        time.tzset()
        gallery = filled(np.eye(5), times=times)
        assert len(gallery.search(np.ones(5), since=times[1], until=times[0]).keys[0]) == 5
    finally:
        monkeypatch.undo()
        time.tzset()
    assert {item.time for item in gallery.items()} == {datetime.fromisoformat(f"{text}+09:00").timestamp()}
    for no_time in np.datetime64("NaT", "s"), pandas.NaT, np.datetime64("12000-01-01"):
        with pytest.raises(ValueError, match="expected a time"):
            gallery.add(np.ones(5), "x", times=[no_time])


def test_a_gallery_takes_the_first_model_that_is_named_for_it(tmp_path):
    def model(name, dim=2):
        return ModelInfo("sdlau", 96, dim, None, fingerprint=name)

    with Gallery(tmp_path / "g") as gallery:
        gallery.add([1, 0], "a")
    with pytest.raises(ValueError, match="2-d vectors"):
        Gallery(tmp_path / "g", model("longer", 3))
    Gallery(tmp_path / "g", model("first")).close()
    with pytest.raises(ValueError, match="model first, but this is second"):
        Gallery(tmp_path / "g", model("second"))


@pytest.mark.parametrize("variant", _native.scan_variants())
@pytest.mark.parametrize("count", [1, 9, 70])
def test_no_sum_overflows_on_vectors_of_one_sign(monkeypatch, variant, count):
    """Every code is then near its largest, or smallest, and so is every value of the query."""
    monkeypatch.setattr(nearest, "VARIANT", variant)
    rng = np.random.default_rng(count)
    signs = rng.choice([-1, 1], (400, 1))
    units = unit_rows(signs * rng.uniform(0.9, 1, (400, 192)) * (rng.random((400, 192)) < 0.9), "")
    found = nearest.nearest_rows(units[:count], units[100:], 5, 1)
    np.testing.assert_allclose(found.scores, -np.sort(-units[:count] @ units[100:].T)[:, :5], atol=1e-6)
