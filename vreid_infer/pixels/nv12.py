"""NV12, the format in which video decoders give their frames."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from vreid_infer.pixels.decoding import ImageError
from vreid_infer.support.checks import require_choice

MATRICES = "bt601", "bt709", "bt2020"  # in the order of csrc/crop.h
# Width over height: HD, HD as decoders pad it, VGA, and CIF.
VIDEO_SHAPES = 16 / 9, 1920 / 1088, 4 / 3, 11 / 9
MIN_VIDEO_WIDTH = 320


@dataclass(frozen=True, eq=False)
class NV12:
    """A decoder's frame, on the host or in GPU memory, which `Embedder` takes wherever it takes an array.

    The pixels do not show their matrix or range, so both must be stated. The stream's header has them.

    Args:
        planes: A uint8 array of shape (1.5 H, W): H rows of luma, then H / 2 of interleaved U and V. Or,
            with `chroma`, the (H, W) luma alone. Rows may have padding between them.
        chroma: The U and V, as (H / 2, W) or (H / 2, W / 2, 2), if they do not follow the luma directly.
        matrix: "bt601" (usual below 720 lines, and in MJPEG), "bt709" (usual from 720) or "bt2020".
        range: "limited", with luma from 16 to 235, as most video has; or "full", as MJPEG has.

    Example:
        vectors = embedder.embed_boxes(NV12(frame, matrix="bt709", range="limited"), boxes)
    """

    planes: Any
    chroma: Any = None
    _: KW_ONLY
    matrix: Literal["bt601", "bt709", "bt2020"]
    range: Literal["limited", "full"]

    def __post_init__(self) -> None:
        require_choice("the matrix", self.matrix, MATRICES)
        require_choice("the range", self.range, ("limited", "full"))


def has_one_channel(shape: Sequence[int]) -> bool:
    """Whether an image of this shape is (H, W) or (H, W, 1)."""
    return len(shape) == 2 or (len(shape) == 3 and shape[2] == 1)


def has_nv12_shape(shape: Sequence[int]) -> bool:
    """Whether this is one channel, half again as tall as a common video frame. No grey camera has that."""
    if not has_one_channel(shape) or shape[1] < MIN_VIDEO_WIDTH or not shape[0]:
        return False
    return any(math.isclose(1.5 * shape[1] / shape[0], usual) for usual in VIDEO_SHAPES)


def may_be_nv12(shape: Sequence[int]) -> ImageError:
    """The error for one channel that is more likely NV12 than grey."""
    return ImageError(
        f"expected a frame of shape HxWx3 or HxWx4, got {tuple(shape)}, which may be a decoder's NV12. "
        "If so, pass NV12(frame, matrix=..., range=...). If it is grey, repeat it to three channels."
    )
