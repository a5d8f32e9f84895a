"""How other programs feed their networks: planar floats, each (pixel - mean) / std."""

from dataclasses import dataclass

import numpy as np

from vreid_infer.support.arrays import Pixels, Vectors

Triple = tuple[float, float, float]
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Convention:
    """How a network wants its input. `mean` and `std` are in grey levels, in the network's channel order."""

    mean: Triple = (0.0, 0.0, 0.0)
    std: Triple = (1.0, 1.0, 1.0)
    resize: str = "bilinear"
    size: tuple[int, int] | None = None  # height and width, for a graph that leaves them open
    bgr: bool = False

    def feed(self, batch: Pixels) -> Vectors:
        """The (N, 3, H, W) input for an (N, H, W, 3) RGB batch."""
        planes = (batch[..., ::-1] if self.bgr else batch).transpose(0, 3, 1, 2)
        mean = np.array(self.mean, np.float32).reshape(3, 1, 1)
        std = np.array(self.std, np.float32).reshape(3, 1, 1)
        return np.ascontiguousarray((planes - mean) / std, np.float32)


PRESETS = {  # for `vreid import`
    "fastreid": Convention(resize="bicubic", size=(256, 256)),
    "openvino-vehicle": Convention(size=(208, 208)),
    "torchreid": Convention(IMAGENET_MEAN, IMAGENET_STD),
    "boxmot": Convention(IMAGENET_MEAN, IMAGENET_STD, "opencv"),
    "clip-reid": Convention((127.5, 127.5, 127.5), (127.5, 127.5, 127.5), size=(256, 256)),
}
FLOAT_TARGETS = {  # for `vreid export`
    "deepstream": Convention(),
    "ultralytics": Convention(std=(255.0, 255.0, 255.0)),
    "boxmot": PRESETS["boxmot"],
}
