import numpy as np
import pytest
from scipy.io import loadmat

from vreid_infer import evaluate
from vreid_infer.retrieval import nearest


def on_circle(*angles):
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def test_a_worked_example():
    arguments = (
        on_circle(0, 0),
        on_circle(0.1, 0.2, 0.3, 0.4, 0.5),
        ["a", "z"],
        list("ababa"),
        [1, 1],
        [1, 1, 2, 2, 2],
    )
    result = evaluate(*arguments)  # the first item is junk, so the matches come second and fourth
    assert (result.mAP, result.cmc.tolist(), result.queries, result.skipped) == (0.5, [0, 1, 1, 1, 1], 1, 1)
    assert evaluate(*arguments, ap="trapezoid").mAP == pytest.approx((0 + 1 / 2 + 1 / 3 + 1 / 2) / 4)


@pytest.mark.parametrize("seed", range(5))
def test_against_a_full_sort(seed, monkeypatch):
    for limit in "SCORES_PER_BLOCK", "MAX_SCORES_PER_BLOCK":
        monkeypatch.setattr(nearest, limit, 700)
    rng = np.random.default_rng(seed)
    query, gallery = rng.normal(size=(30, 8)), np.eye(8)[rng.integers(0, 8, 90)]  # many ties
    ids, cameras = rng.integers(0, 12, 120), rng.integers(0, 3, 120)
    precisions, firsts, lasts = [], [], []
    for q in range(30):
        order = 30 + np.argsort(-(gallery @ query[q]), kind="stable")
        right = [ids[g] == ids[q] for g in order if (ids[g], cameras[g]) != (ids[q], cameras[q])]
        if any(right):
            precisions.append(np.mean([np.mean(right[: n + 1]) for n in range(len(right)) if right[n]]))
            lasts.append(sum(right) / (np.flatnonzero(right)[-1] + 1))
            firsts.append(right.index(True))
    result = evaluate(query, gallery, ids[:30], ids[30:], cameras[:30], cameras[30:])
    assert result.mAP == pytest.approx(np.mean(precisions))
    assert result.mINP == pytest.approx(np.mean(lasts))
    assert result.junk == sum(
        (ids[:30, None] == ids[30:]).ravel() & (cameras[:30, None] == cameras[30:]).ravel()
    )
    assert result.rank(5) == pytest.approx(np.mean(np.array(firsts) < 5))


def test_auc_is_the_chance_that_a_true_pair_wins():
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 9, 400)
    vectors = rng.normal(size=(9, 16))[ids] + 1.5 * rng.normal(size=(400, 16))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    scores, same = units[:20] @ units[20:].T, ids[:20, None] == ids[20:]
    result = evaluate(vectors[:20], vectors[20:], ids[:20], ids[20:])
    assert result.auc == pytest.approx((scores[same][:, None] > scores[~same]).mean(), abs=1e-4)
    assert (result.right.sum(), result.wrong.sum()) == (same.sum(), (~same).sum())


def test_bad_input():
    one = on_circle(0)
    for arguments, cause in [
        ((one, one, [1], [2]), "no query has a true match"),
        ((one, one, [1, 2], [1]), "one for each vector"),
        ((one, one, [1], [1], [1]), "cameras for both"),
        ((one * np.nan, one, [1], [1]), "finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            evaluate(*arguments)


def test_published_figures(real_data):
    data = loadmat(real_data / "sketch-features" / "pytorch_result.mat")
    labels = [data[f"{side}_{kind}"].ravel() for kind in ("label", "cam") for side in ("query", "gallery")]
    mean, trapezoid = (
        evaluate(data["query_f"], data["gallery_f"], *labels, ap=ap) for ap in ("mean", "trapezoid")
    )
    assert (mean.mAP, trapezoid.mAP) == pytest.approx((0.217137, 0.178), abs=1e-6)
    assert [mean.rank(k) for k in (1, 5, 10)] == pytest.approx([0.14, 0.36, 0.48])


def test_ids_that_numpy_would_round_stay_apart():
    ids = [2**63 + 1, 2**63 + 2, 5]
    swapped = np.eye(3)[[1, 0, 2]]
    assert evaluate(np.eye(3), swapped, ids, np.array(ids, np.uint64)).rank(1) == pytest.approx(1 / 3)
    assert evaluate(np.eye(3), swapped, [1, 2, 3], [1.0, 2.0, 3.0]).rank(1) == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "ids",
    [[1, None], [1, np.nan], ["1", ""], [1, "1"], [1, 2.0**60], np.array([1, 2**25], np.float32)],
    ids=str,
)
def test_ids_that_could_merge_vehicles_are_refused(ids):
    with pytest.raises(ValueError, match=r"expected (exact )?ids"):
        evaluate(np.eye(2), np.eye(2), ids, ids)
