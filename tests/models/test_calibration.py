import numpy as np
import pytest

from vreid_infer import Embedder, Gallery, evaluate, read_dataset
from vreid_infer.models.calibration import Calibration


@pytest.fixture(scope="module")
def calibration():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(600, 64))
    return Calibration.fit(
        evaluate(vectors + rng.normal(size=(600, 64)), vectors, range(600), range(600)).wrong, 0.1
    )


@pytest.mark.parametrize(("size", "low", "high"), [(1, 0.08, 0.12), (300, 0.07, 0.13), (30_000, 0.005, 0.13)])
def test_absent_vehicles_match_at_the_chosen_rate(calibration, size, low, high):
    rng, gallery = np.random.default_rng(1), Gallery()
    gallery.add(rng.normal(size=(size, 64)), map(str, range(size)))
    gallery.calibrate(calibration)
    matches = gallery.search(rng.normal(size=(3000, 64)), 1).matches
    assert low < np.mean([bool(keys) for keys in matches]) < high
    assert calibration.extrapolates(size) == (size == 30_000)


def test_a_filter_shrinks_the_gallery_that_counts(calibration):
    gallery = Gallery()
    gallery.add(np.random.default_rng(0).normal(size=(500, 64)), map(str, range(500)), times=range(500))
    with pytest.raises(ValueError, match="vreid calibrate"):
        _ = gallery.search(np.ones(64)).matches
    gallery.calibrate(calibration)
    assert (
        gallery.search(np.ones(64), until=9).threshold
        == calibration.threshold(10)
        < calibration.threshold(500)
    )


def test_too_little_data_is_refused():
    with pytest.raises(ValueError, match="Label more"):
        Calibration.fit(np.ones(99, int), 0.01)


def test_a_small_set_errs_towards_too_few_false_matches(real_data):
    embedder = Embedder("small-1", "cpu")
    data = read_dataset(real_data / "twocam")
    query, gallery = (
        embedder.embed(s.path for s in sorted(side, key=lambda s: s.vehicle))
        for side in (data.query, data.gallery)
    )
    rng, rates = np.random.default_rng(5), []
    for _ in range(200):
        known, others = np.split(rng.permutation(len(query)), [40])
        fitted = Calibration.fit(evaluate(query[known], gallery[known], known, known).wrong, 0.02)
        scores = query[others] @ gallery[others].T - 2 * np.eye(len(others))
        rates.append((scores.max(1) >= fitted.threshold(len(others) - 1)).mean())
    assert 0.004 < np.mean(rates) < 0.02
