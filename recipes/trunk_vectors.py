"""SigLIP 2's own vectors for training crops. They are slow to compute, so each is kept."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np
import torch
from tqdm import tqdm

from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.files import atomic_path
from vreid_infer.train.inference.devices import half_type, torch_device
from vreid_infer.train.models.checkpoint import create_network
from vreid_infer.train.models.fused import Fused
from vreid_infer.train.settings import SIGLIP, Architecture

LARGE = Architecture("fused", SIGLIP, size=224, dim=768, retinex=False)
BATCH = 32


def trunk_vectors(images: Sequence[ImageInput], work: Path) -> Vectors:
    """The (N, 768) unit vectors of files or BGR arrays, computed on a GPU if there is one."""
    device = torch_device("auto")
    half = half_type(device)
    network = _network(device)
    vectors: list[Vectors] = []
    for start in tqdm(range(0, len(images), BATCH), "SigLIP 2", disable=None):
        pixels = prepare_batch(images[start : start + BATCH], network.info)
        files = [work / "trunk" / f"{hashlib.sha256(row.data).hexdigest()[:24]}.npy" for row in pixels]
        if new := [row for row, file in enumerate(files) if not file.exists()]:
            with torch.no_grad(), torch.autocast(device.type, half, enabled=half is not None):
                pooled = network.backbone(network.widescreen(torch.from_numpy(pixels[new]).to(device)))
            for row, vector in zip(new, torch.nn.functional.normalize(pooled.float()).cpu(), strict=True):
                with atomic_path(files[row]) as temporary:
                    np.save(temporary, vector.numpy())
        vectors += map(np.load, files)
    return np.array(vectors)


def pretrained_large() -> Fused:
    """The architecture of large, with SigLIP 2's weights and otherwise random ones."""
    return cast(Fused, create_network(LARGE, pretrained=True).eval())


@cache
def _network(device: torch.device) -> Fused:
    return pretrained_large().to(device)
