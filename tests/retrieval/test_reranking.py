import numpy as np
import pytest

from tests.helpers import clustered
from vreid_infer import Gallery, evaluate, rerank
from vreid_infer.retrieval import neighbourhoods
from vreid_infer.retrieval.nearest import nearest_rows


def dense_reference(query, gallery, k1, k2, weight):
    """The method as the paper states it, with sets and full matrices."""
    units = np.vstack([query, gallery]).astype(float)
    plain = (1 - units @ units.T) ** 2
    plain /= plain.max(1, keepdims=True)
    order = np.argsort(plain, 1)

    def reciprocal(p, k):
        return {g for g in order[p, : k + 1] if p in order[g, : k + 1]}

    encoded = np.zeros_like(plain)
    for p in range(len(units)):
        own = reciprocal(p, k1)
        halves = (reciprocal(q, round(k1 / 2)) for q in own)
        members = list(own.union(*(half for half in halves if len(half & own) > 2 / 3 * len(half))))
        encoded[p, members] = np.exp(-plain[p, members]) / np.exp(-plain[p, members]).sum()
    encoded, n = encoded[order[:, :k2]].mean(1), len(query)
    pairs = encoded[:n, None], encoded[n:]
    return (1 - weight) * (1 - np.minimum(*pairs).sum(2) / np.maximum(*pairs).sum(2)) + weight * plain[:n, n:]


@pytest.mark.parametrize(
    ("count", "k1", "k2", "weight"), [(300, 20, 6, 0.3), (200, 7, 1, 0), (200, 3, 9, 0.8), (14, 20, 6, 0.3)]
)
def test_against_the_dense_method(count, k1, k2, weight):
    units = clustered(np.random.default_rng(count), count, 24, 25, spread=1)[0]
    expected = dense_reference(units[:10], units[10:], k1, k2, weight)
    rows, distances = rerank(3 * units[:10], units[10:], 50, k1=k1, k2=k2, lambda_value=weight)
    np.testing.assert_allclose(distances, np.sort(expected)[:, :50], atol=1e-5)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, rows, 1), atol=1e-5)


def test_it_helps_where_vehicles_have_many_images():
    units, ids = clustered(np.random.default_rng(0), 900, 32, 45, spread=1.2)
    plain, reranked = (
        evaluate(units[:90], units[90:], ids[:90], ids[90:], rerank=on).mAP for on in (False, True)
    )
    assert reranked > plain + 0.05


def test_degenerate_input():
    assert np.isfinite(rerank(np.ones((3, 4)), np.ones((60, 4)))[1]).all()
    assert rerank(np.ones((2, 4)), np.empty((0, 4)))[0].shape == (2, 0)
    with pytest.raises(ValueError, match="lambda"):
        rerank(np.eye(2), np.eye(2), lambda_value=2)


def test_a_live_query_is_reranked_among_its_shortlist():
    units = clustered(np.random.default_rng(0), 1001, 32, 50, spread=1.2)[0]
    gallery = Gallery()
    gallery.add(units[1:], map(str, range(1, 1001)))
    shortlist = np.array(gallery.search(units[0], 200).keys[0], int)
    expected = shortlist[np.argsort(dense_reference(units[:1], units[shortlist], 20, 6, 0.3)[0])[:10]]
    hits = gallery.search(units[0], rerank=True)
    assert hits.keys == [list(map(str, expected))] and expected.tolist() != shortlist[:10].tolist()
    np.testing.assert_allclose(hits.scores[0], units[expected] @ units[0], atol=1e-6)


def test_a_large_set_is_reranked_almost_as_an_exact_one(monkeypatch):
    vectors, ids = clustered(np.random.default_rng(0), 6000, 64, 300, spread=1.4)
    sides = vectors[:100], vectors[100:], ids[:100], ids[100:]
    exact = evaluate(*sides, rerank=True).mAP
    monkeypatch.setattr(neighbourhoods, "EXACT_ROWS", 1000)
    assert 0.3 < exact < 0.95 and evaluate(*sides, rerank=True).mAP == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("distinct", [1, 3, 3000])
def test_estimated_neighbours_are_distinct_and_those_near_a_query_are_exact(monkeypatch, distinct):
    monkeypatch.setattr(neighbourhoods, "EXACT_ROWS", 100)
    units = np.resize(clustered(np.random.default_rng(0), distinct, 40, 60)[0], (3000, 40))
    found, exact = neighbourhoods.neighbourhoods(units, 20, 9, 2), nearest_rows(units, units, 9, 1)
    near = [*range(20), *exact.ids[:20].ravel()]
    np.testing.assert_array_equal(found.ids[near], exact.ids[near])
    np.testing.assert_allclose(found.lowest_cosines[:20], (units[:20] @ units.T).min(1), atol=1e-6)
    assert all(len(set(row)) == 9 for row in found.ids.tolist())
    assert np.einsum("nd,nkd->nk", units, units[found.ids]).mean() > exact.scores.mean() - 0.005
