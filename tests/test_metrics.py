import numpy as np
import pytest
from scipy.io import loadmat

from vreid_infer import evaluate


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
def test_against_a_full_sort(seed):
    rng = np.random.default_rng(seed)
    query, gallery = rng.normal(size=(30, 8)), np.eye(8)[rng.integers(0, 8, 90)]  # many ties
    ids, cameras = rng.integers(0, 12, 120), rng.integers(0, 3, 120)
    precisions, firsts = [], []
    for q in range(30):
        order = 30 + np.argsort(-(gallery @ query[q]), kind="stable")
        right = [ids[g] == ids[q] for g in order if (ids[g], cameras[g]) != (ids[q], cameras[q])]
        if any(right):
            precisions.append(np.mean([np.mean(right[: n + 1]) for n in range(len(right)) if right[n]]))
            firsts.append(right.index(True))
    result = evaluate(query, gallery, ids[:30], ids[30:], cameras[:30], cameras[30:])
    assert result.mAP == pytest.approx(np.mean(precisions))
    assert result.rank(5) == pytest.approx(np.mean(np.array(firsts) < 5))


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
