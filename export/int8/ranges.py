"""Measures a graph's tensors on real crops, and chooses the integers that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from vreid_infer.export.probing import tensors_on
from vreid_infer.support.arrays import Pixels

Floats = NDArray[np.float32]
SAMPLES_PER_CROP = 2048
CLIPPING_PENALTY = 2  # against rounding error, since other crops may reach further than these


@dataclass(frozen=True)
class Grid:
    """The 8-bit values of a tensor: the integer q stands for (q - zero) * scale."""

    scale: np.float32
    zero: np.uint8 | np.int8


@dataclass
class Observed:
    """What one tensor held over the calibration crops."""

    mean: Floats
    peaks: Floats  # each channel's largest value
    low: float = 0.0
    high: float = 1e-6
    samples: list[Floats] = field(default_factory=list)

    def unsigned_grid(self) -> Grid:
        """The uint8 grid that fits this tensor best, for ONNX Runtime."""
        step = (self.high - self.low) / 255
        return Grid(self._best_step(step, self.low, self.high), np.uint8(round(-self.low / step)))

    def symmetric_grid(self) -> Grid:
        """The int8 grid around zero that fits this tensor best, for TensorRT."""
        reach = max(self.high, -self.low)
        return Grid(self._best_step(reach / 127, -reach, reach), np.int8(0))

    def _best_step(self, step: float, low: float, high: float) -> np.float32:
        """Shrinks a full grid to its least squared error: clipping extremes makes the rest finer."""
        values = np.concatenate(self.samples)
        shares = np.linspace(1, 0.3, 15, dtype=np.float32)
        rounding = np.count_nonzero(values) * (step * shares) ** 2 / 12
        clipping = [np.square(values - values.clip(share * low, share * high)).sum() for share in shares]
        return np.float32(step * shares[np.argmin(rounding + CLIPPING_PENALTY * np.array(clipping))])


def observe(model: ir.Model, tensors: Sequence[ir.Value], crops: Pixels) -> dict[ir.Value, Observed]:
    """Run the float model on each of the prepared crops, and note what these NCHW tensors hold."""
    seen: dict[ir.Value, Observed] = {}
    rng = np.random.default_rng(0)
    for arrays in tensors_on(model, tensors, crops):
        for tensor, maps in zip(tensors, arrays, strict=True):
            if tensor not in seen:
                seen[tensor] = Observed(np.zeros_like(maps), np.zeros(maps.shape[1], np.float32))
            observed = seen[tensor]
            observed.mean += maps / len(crops)
            observed.peaks = np.maximum(observed.peaks, maps.max((0, 2, 3)))
            observed.low = min(observed.low, float(maps.min()))
            observed.high = max(observed.high, float(observed.peaks.max()))
            observed.samples.append(maps.ravel()[rng.integers(0, maps.size, SAMPLES_PER_CROP)])
    return seen
