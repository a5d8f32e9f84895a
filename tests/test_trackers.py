"""boxmot and supervision are optional here: those tests run where they are installed."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.helpers import street
from vreid_infer.models.named import SMALL


def test_boxes_in_every_form(embedder):
    frame, boxes = street({1: 10, 2: 200})
    expected, tensor = (
        embedder.embed_boxes(frame, boxes),
        torch.tensor(boxes, dtype=torch.float32, requires_grad=True),
    )
    for form in (
        np.array(boxes),
        tensor,
        tensor.half(),
        SimpleNamespace(xyxy=tensor),
        tuple(map(tuple, boxes)),
    ):
        assert np.array_equal(embedder.embed_boxes(frame, form), expected)


def test_supervisions_detections(embedder):
    supervision = pytest.importorskip("supervision")
    frame, boxes = street({1: 10, 2: 200})
    detections = supervision.Detections(np.array(boxes, np.float32))
    assert np.array_equal(embedder.embed_boxes(frame, detections), embedder.embed_boxes(frame, boxes))
    assert embedder.embed_boxes(frame, supervision.Detections.empty()).shape == (0, SMALL.dim)


@pytest.mark.parametrize("name", ["BotSort", "StrongSort", "DeepOcSort"])
@pytest.mark.reported("mikel-brostrom/boxmot#1274")
def test_as_boxmots_reid_model(embedder, name, monkeypatch):
    calls, get_features = [], embedder.get_features
    monkeypatch.setattr(embedder, "get_features", lambda *given: calls.append(1) or get_features(*given))
    tracker, seen = getattr(pytest.importorskip("boxmot"), name)(reid_model=embedder), []
    for step in range(12):
        frame, boxes = street({1: 10 + 4 * step, 2: 260 - 4 * step})
        tracks = tracker.update(np.array([[*box, 0.9, 2] for box in boxes], np.float32), frame)
        seen.append(tuple(tracks[np.argsort(tracks[:, 0]), 4]))
    assert len(calls) >= 12 and len(set(seen[5:])) == 1 and len(set(seen[-1])) == 2
