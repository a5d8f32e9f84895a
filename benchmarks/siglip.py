"""SigLIP 2 as its makers serve it: transformers, in eager FP32 PyTorch at 224 pixels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from vreid_infer import ModelInfo
from vreid_infer.models.trunk import REPOSITORY, REVISION
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.arrays import Vectors

INPUT = ModelInfo("siglip2", 224, 768, None)
BATCH = 8


def plain_siglip() -> Callable[[Sequence[ImageInput]], Vectors]:
    """Embeds files or BGR arrays. It borrows our resize, which helps it."""
    from transformers import SiglipVisionModel

    tower = SiglipVisionModel.from_pretrained(REPOSITORY, revision=REVISION).eval()

    def embed(images: Sequence[ImageInput]) -> Vectors:
        parts = []
        for start in range(0, len(images), BATCH):
            pixels = torch.from_numpy(prepare_batch(images[start : start + BATCH], INPUT))
            with torch.inference_mode():
                parts.append(tower(pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1).pooler_output.numpy())
        return np.vstack(parts)

    return embed
