"""Measures a graph's tensors on real crops, and chooses the integers that stand for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

from vreid_infer.arrays import Pixels
from vreid_infer.onnx_backend import INPUT

Floats = NDArray[np.float32]
SAMPLES_PER_CROP = 2048
CLIPPING_PENALTY = 2  # against rounding error, since other crops may reach further than these


@dataclass
class Observed:
    """What one tensor held over the calibration crops."""

    mean: Floats
    peaks: Floats  # each channel's largest value
    low: float = 0.0
    high: float = 0.0
    samples: list[Floats] = field(default_factory=list)

    def share_to_keep(self, step: float) -> float:
        """How far to shrink a grid that covers all: clipping rare extremes makes the other values finer."""
        values = np.concatenate(self.samples)
        shares = np.linspace(1, 0.3, 15)
        rounding = np.count_nonzero(values) * (step * shares) ** 2 / 12
        clipping = [np.square(values - values.clip(s * self.low, s * self.high)).sum() for s in shares]
        return float(shares[np.argmin(rounding + CLIPPING_PENALTY * np.array(clipping))])

    def scale_and_zero(self) -> tuple[float, int]:
        """The uint8 grid for this tensor."""
        step = max(self.high - self.low, 1e-6) / 255
        return step * self.share_to_keep(step), round(-self.low / step)


def observe(model: onnx.ModelProto, names: Sequence[str], crops: Pixels) -> dict[str, Observed]:
    """Run the float model on each prepared crop, watching the named NCHW tensors."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    session = ort.InferenceSession(probe.SerializeToString(), options, providers=["CPUExecutionProvider"])
    seen: dict[str, Observed] = {}
    rng = np.random.default_rng(0)
    for crop in crops:
        for name, tensor in zip(names, session.run(list(names), {INPUT: crop[None]}), strict=True):
            if name not in seen:
                seen[name] = Observed(np.zeros_like(tensor), np.zeros(tensor.shape[1], np.float32))
            record = seen[name]
            record.peaks = np.maximum(record.peaks, tensor.max((0, 2, 3)))
            record.samples.append(tensor.ravel()[rng.integers(0, tensor.size, SAMPLES_PER_CROP)])
            record.mean += tensor / len(crops)
            record.low, record.high = (
                min(record.low, float(tensor.min())),
                max(record.high, float(tensor.max())),
            )
    return seen


def round_weights(weights: Floats, limit: int, min_scales: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Integers within ±limit, and a scale for each output channel.

    Neighbouring pixels are alike, so the errors within one kernel add up. Each kernel's
    integers are therefore rounded so that their sum is right too.
    """
    scales = np.maximum(np.abs(weights).max((1, 2, 3)) / limit, np.maximum(min_scales, 1e-12))
    exact = (weights / scales[:, None, None, None]).reshape(*weights.shape[:2], -1)
    floors = np.floor(exact)
    fractions = exact - floors
    places = np.argsort(np.argsort(-fractions, 2), 2)
    rounded = floors + (places < fractions.sum(2, keepdims=True).round())
    return rounded.clip(-limit, limit).astype(np.int8).reshape(weights.shape), scales.astype(np.float32)
