"""Rounds a convolution's weights to integers, and measures what that shifts."""

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vreid_infer.export.int8.ranges import Floats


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


def mean_response(weights: Floats, image: Floats, conv: ir.Node) -> Floats:
    """Each output channel's mean, if a Conv node applied these weights to a (1, C, H, W) image."""
    top, left, bottom, right = conv.attributes.get_ints("pads", [0] * 4)
    down, across = conv.attributes.get_ints("strides", (1, 1))
    tall, wide = conv.attributes.get_ints("dilations", (1, 1))
    padded = np.pad(image[0], ((0, 0), (top, bottom), (left, right)))
    reach = (weights.shape[2] - 1) * tall + 1, (weights.shape[3] - 1) * wide + 1
    windows = sliding_window_view(padded, reach, (1, 2))[:, ::down, ::across, ::tall, ::wide]
    patch = windows.mean((1, 2)).reshape(conv.attributes.get_int("group", 1), -1, 1)
    return np.asarray(weights.reshape(len(patch), -1, patch.shape[1]) @ patch, np.float32).ravel()
