from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.models.named import BUNDLED_MODEL


def test_it_is_small_and_came_from_the_training_split(embedder):
    assert BUNDLED_MODEL.stat().st_size <= 25_000_000
    assert [embedder.info.provenance[key] for key in ("images", "vehicles")] == [810, 405]


def test_accuracy_on_twocam(embedder, real_data):
    assert read_dataset(real_data / "twocam").score(embedder.embed).mAP >= 0.95
