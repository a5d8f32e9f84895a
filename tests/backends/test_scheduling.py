import math
from types import SimpleNamespace

import numpy as np
import pytest

from vreid_infer.backends.crowding import Crowding
from vreid_infer.backends.scheduling import schedule_for


def backend(lanes, batch_size, device="cpu", fixed_batch=None):
    return SimpleNamespace(
        lanes=lanes, batch_size=batch_size, device=device, info=SimpleNamespace(fixed_batch=fixed_batch)
    )


@pytest.mark.parametrize(
    ("count", "batch_size", "lanes"),
    [(0, 8, 1), (1, 8, 1), (7, 8, 1), (16, 8, 2), (18, 5, 2), (300, 8, 2), (None, 8, 2)],
)
def test_few_images_share_the_cores_and_many_take_a_lane_each(count, batch_size, lanes):
    assert schedule_for(backend(2, 8), count) == (batch_size, lanes)


def test_a_gpu_and_a_fixed_batch_keep_their_size():
    assert schedule_for(backend(2, 8, "cuda:0"), 18) == (8, 2)
    assert schedule_for(backend(2, 8, fixed_batch=8), 18) == (8, 2)


def test_evening_out_never_exceeds_the_batch_size_or_adds_a_round():
    for lanes, size, count in np.random.default_rng(0).integers(1, (65, 65, 3000), (500, 3)).tolist():
        chosen = schedule_for(backend(lanes, size), count).batch_size
        assert 1 <= chosen <= size
        assert math.ceil(count / (chosen * lanes)) == math.ceil(count / (size * lanes))


def choices(crowding, calls, shared_seconds, share_obtained):
    """Which of some calls share their batch, where one thread takes a second."""
    made = []
    for _ in range(calls):
        made.append(sharing := crowding.should_share())
        crowding.note(sharing, shared_seconds if sharing else 1, share_obtained)
    return made


def test_a_crowded_machine_gets_one_thread_only_while_that_is_faster():
    crowding = Crowding(4)
    assert all(choices(crowding, 100, 0.3, 0.95))
    assert np.mean(choices(crowding, 100, 0.7, 0.5)) > 0.85
    assert np.mean(choices(crowding, 100, 1.5, 0.5)) < 0.15
    assert all(choices(crowding, 150, 0.3, 0.95)[-50:])
