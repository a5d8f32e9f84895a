import json
import shutil

import numpy as np
import pytest

from vreid_infer import Gallery, Sighting


def test_ends_vectors_and_info():
    gallery = Gallery()
    gallery.add(2 * np.eye(3), list("abc"), ["north", "north", None], [10, 20, None], [90.3, None, None])
    assert gallery.sightings(["b", "a"]) == [
        Sighting("b", "north", 20, 20, None, None, None, None, None),
        Sighting("a", "north", 10, 90.3, None, None, None, None, None),
    ]
    assert gallery.vectors(list("cac")).tolist() == np.eye(3)[[2, 0, 2]].tolist()
    info = gallery.info()
    assert (info.format, info.items, info.cameras, info.first, info.last) == (2, 3, {"north": 2}, 10, 90.3)
    for ask in gallery.vectors, gallery.sightings:
        with pytest.raises(KeyError, match="'d'"):
            ask(["a", "d"])
    for time, end in (5, 4), (None, 4), (5, np.inf):
        with pytest.raises(ValueError, match="no earlier than its time"):
            gallery.add(np.ones(3), "d", times=time, ends=end)


@pytest.mark.parametrize("seed", range(3))
def test_a_window_finds_all_that_reach_into_it(seed):
    rng = np.random.default_rng(seed)
    vectors, cameras, starts = (
        rng.normal(size=(300, 16)),
        rng.integers(2, size=300),
        rng.integers(100, size=300),
    )
    ends = starts + rng.integers(40, size=300) * rng.integers(2, size=300)
    gallery = Gallery()
    gallery.add(vectors, map(str, range(300)), cameras, starts, ends)
    cosines = vectors[:4] @ gallery.vectors(map(str, range(300))).T
    for since, until, k in (50, 52, 5), (50, 50, 300), (120, 200, 5), (0, 10, 9):
        passing = np.flatnonzero((cameras == 1) & (ends >= since) & (starts <= until))
        expected = passing[np.argsort(-cosines[:, passing])[:, :k]]
        assert (
            gallery.search(vectors[:4], k, cameras=1, since=since, until=until).keys
            == expected.astype(str).tolist()
        )


@pytest.mark.parametrize("rerank", [False, True])
def test_a_search_gives_each_name_once(rerank):
    gallery = Gallery()
    angles = np.radians([0, 1, 2, 3, 40, 41, 80])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    gallery.add(vectors, list("abcdefg"), names=["van"] * 4 + ["taxi"] * 2 + [None])
    hits = gallery.search(vectors[[1, 5]], k=9, rerank=rerank)
    assert [row[0] for row in hits.keys] == ["b", "f"] and hits.scores.shape == (2, 3)
    assert hits.names[0] == ["van", "taxi", None] and gallery.search(vectors[1], k=2).keys == [["b", "e"]]
    assert gallery.search(vectors[:0]).keys == []


def test_a_watch_list_from_folders_works_both_ways(vreid, vehicles):
    shutil.copytree(vehicles / "001", "watch/green van")
    shutil.copy(vehicles / "002/20.jpg", "watch/AB12 CDE.jpg")
    vreid("index", "watch", "--names", "-o", "w")
    (result,) = json.loads(vreid("search", vehicles / "002/35.jpg", "--gallery", "w", "--json").out)
    assert [match["name"] for match in result["matches"]] == ["AB12 CDE", "green van"]

    vreid("index", vehicles, "-o", "g")
    results = json.loads(vreid("search", "w", "--gallery", "g", "--json").out)
    found = {result["query"]: result["matches"][0]["key"].split("/")[-2] for result in results}
    assert found == {"AB12 CDE": "002", "green van": "001"}
    vreid("index", "watch", "--model", "small-1", "-o", "other")
    assert "gallery upgrade" in vreid("search", "other", "--gallery", "g", status=1).err
