import json

import numpy as np

from tests.helpers import SAMPLES, cosines, unpack_samples
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.models.named import BUNDLED_MODEL


def test_it_is_small_and_came_from_the_training_split(embedder):
    assert BUNDLED_MODEL.stat().st_size <= 25_000_000
    assert [embedder.info.provenance[key] for key in ("images", "vehicles")] == [810, 405]


def test_accuracy_on_twocam(embedder, real_data):
    assert read_dataset(real_data / "twocam").score(embedder.embed).mAP >= 0.95


def test_it_is_the_released_model(embedder, tmp_path):
    """Users' galleries hold this model's vectors. A new model needs a new name, never new values here."""
    assert embedder.info.fingerprint == "06d778b7c089883b"
    unpack_samples(tmp_path)
    released = json.loads((SAMPLES / "bundled-vectors.json").read_text())
    vectors = embedder.embed([tmp_path / name for name in released])
    # Processors may round a pixel of Retinex differently.
    assert cosines(vectors, np.array(list(released.values()))).min() > 0.9999
