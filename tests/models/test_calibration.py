import numpy as np
import pytest

from vreid_infer import Gallery, evaluate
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
