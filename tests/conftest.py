import os
from pathlib import Path

import cv2
import pytest
import torch
from helpers import tiny_checkpoint

from vreid_infer import Embedder
from vreid_infer.drawing import draw_vehicle


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("VREID_DATA")
    if not folder or not Path(folder, "twocam").is_dir():
        pytest.skip("set VREID_DATA to a folder that holds twocam")
    return Path(folder)


@pytest.fixture(scope="session")
def embedder():
    return Embedder(device="cpu", threads=2)


@pytest.fixture(scope="session")
def vehicles(tmp_path_factory):
    """A folder of 12 vehicles with 4 views each."""
    root = tmp_path_factory.mktemp("vehicles")
    for vehicle in range(12):
        (root / f"{vehicle:03}").mkdir()
        for heading in 20, 35, 50, 65:
            cv2.imwrite(str(root / f"{vehicle:03}" / f"{heading}.jpg"), draw_vehicle(vehicle, heading))
    return root


@pytest.fixture(scope="session", params=["sdlau", "lfasm"])
def checkpoint(request, tmp_path_factory):
    return tiny_checkpoint(tmp_path_factory.mktemp("checkpoint") / "model.safetensors", request.param)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
