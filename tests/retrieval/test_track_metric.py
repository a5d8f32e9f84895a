import numpy as np
import pytest

from vreid_infer import evaluate
from vreid_infer.retrieval.track_metric import end_precisions, fit_map


def drifting(rng, count, drift):
    """Tracks that all move along the same few directions, each by its own amount."""
    tracks = rng.normal(size=(count, 1, 32)) + rng.normal(size=(count, 4, 3)) @ drift
    tracks += 0.2 * rng.normal(size=tracks.shape)
    return list((tracks / np.linalg.norm(tracks, axis=2, keepdims=True)).astype(np.float32))


@pytest.mark.parametrize("seed", range(5))
def test_the_map_takes_out_what_changes_along_a_track(seed):
    rng = np.random.default_rng(seed)
    drift = 2 * rng.normal(size=(3, 32))
    learned, others = fit_map(drifting(rng, 60, drift)), drifting(rng, 60, drift)
    assert end_precisions(others).mean() < 0.5
    assert end_precisions([learned.apply(track) for track in others]).mean() > 0.9


def test_the_score_is_the_map_from_either_end():
    rng = np.random.default_rng(0)
    tracks = drifting(rng, 40, rng.normal(size=(3, 32)))
    firsts, lasts = (np.array([track[end] for track in tracks]) for end in (0, -1))
    both = [evaluate(*ends, range(40), range(40)).mAP for ends in ((firsts, lasts), (lasts, firsts))]
    assert end_precisions(tracks).mean() == pytest.approx(np.mean(both))
