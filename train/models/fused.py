"""The architecture of `large`: SigLIP 2 says what kind of vehicle it is, and a small SDLAU how it looks.

SigLIP 2 knows make, body and colour from any side, but fails on tiny or blurred crops and on motorcycles,
which the SDLAU tells apart. A gate divides each vector's length between the two.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize

from vreid_infer.models.record import ModelInfo, Retinex
from vreid_infer.support.errors import InputError
from vreid_infer.train.models.network import Network, Views, full_precision, projection
from vreid_infer.train.models.retinex import TorchRetinex
from vreid_infer.train.models.sdlau import SDLAU
from vreid_infer.train.settings import SIGLIP, Architecture

# The design of `small`. Checkpoints of this architecture depend on it.
DETAIL = Architecture(stages=3, size=80, dim=512, neck=True, stripes=False)
KEPT_ROWS = 10 / 14  # of the backbone's patches
SHARE_RANGE = 0.2, 0.95  # of the detail in a cosine, from a sharp car to a blur or a motorcycle


class Fused(Network):
    """Gives the unit vectors of `kind` and of `detail` side by side, weighted by the gate."""

    squeeze: Tensor
    shrink: Tensor

    def __init__(self, info: ModelInfo, design: Architecture, pretrained: bool) -> None:
        if design.backbone != SIGLIP or info.dim <= DETAIL.dim:
            raise InputError(f"fused needs the backbone {SIGLIP} and a vector length above {DETAIL.dim}")
        super().__init__(info, design, pretrained)
        detail_info = ModelInfo(DETAIL.model, DETAIL.size, DETAIL.dim, Retinex(), DETAIL.options())
        self.enhance = TorchRetinex(Retinex(), DETAIL.size)
        self.detail = SDLAU(detail_info, DETAIL, pretrained=False)
        self.kind = projection(self.channels[-1], info.dim - DETAIL.dim, bias=True)
        self.gate = nn.Linear(self.channels[-1] + DETAIL.dim, 1)
        self.register_buffer("shrink", _resize_matrix(info.size, DETAIL.size), persistent=False)
        height = _keep_middle_rows(self.backbone)
        self.register_buffer("squeeze", _resize_matrix(info.size, height), persistent=False)
        self.channels = self.detail.channels  # the views are the detail's

    def widescreen(self, pixels: Tensor) -> Tensor:
        """The backbone's normalised NCHW input: the square pictures, squeezed to fewer rows of patches."""
        with full_precision(pixels):
            return self.normalised(self.squeeze @ pixels.float().flatten(2))

    def parts(self, pixels: Tensor, views: Views) -> tuple[Tensor, Tensor]:
        """The backbone's and the detail's unit vectors, for (N, size, size, 3) uint8 RGB."""
        with full_precision(pixels):
            rows = pixels.float().flatten(2)
            low = (self.shrink @ rows).unflatten(2, (-1, 3))
            enhanced = self.enhance((low.transpose(2, 3) @ self.shrink.T).transpose(2, 3))
        pooled = self.backbone(self.widescreen(pixels))
        detail, detail_views = self.detail.analyse(enhanced)
        views.update(detail_views)
        return normalize(pooled.float(), dim=1), normalize(detail, dim=1)

    def join(self, pooled: Tensor, detail: Tensor) -> Tensor:
        """The (N, dim) unit vectors for the results of `parts`."""
        least, most = SHARE_RANGE
        share = least + (most - least) * self.gate(torch.cat([pooled, detail], 1)).sigmoid()
        kind = normalize(self.kind(pooled), dim=1)
        return torch.cat([(1 - share).sqrt() * kind, share.sqrt() * detail], 1)

    def analyse(self, pixels: Tensor) -> tuple[Tensor, Views]:
        """The (N, dim) vectors of (N, size, size, 3) uint8 RGB, and the detail's views."""
        views: Views = {}
        pooled, detail = self.parts(pixels, views)
        with full_precision(pixels):
            return self.join(pooled, detail), views


def _keep_middle_rows(net: Any) -> int:
    """Make a transformer take a lower picture, and return its height in pixels.

    It sees that as a wide picture in a square frame, without the bars above and below. SigLIP 2 loses far
    less by this than by interpolated positions.
    """
    rows, columns = net.patch_embed.grid_size
    margin = round(rows * (1 - KEPT_ROWS) / 2)
    positions = net.pos_embed.detach()[:, margin * columns : (rows - margin) * columns].clone()
    patch, _ = net.patch_embed.patch_size
    height: int = (rows - 2 * margin) * patch
    net.patch_embed.set_input_size((height, columns * patch))
    net.pos_embed = nn.Parameter(positions)
    return height


def _resize_matrix(side: int, new_side: int) -> Tensor:
    """The (new_side, side) weights of Pillow's bilinear resize along one axis."""
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((side, new_side), Image.Resampling.BILINEAR)))
