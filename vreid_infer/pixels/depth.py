"""Brings pictures with 16 bits a sample to 8, whatever part of the range their camera uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vreid_infer.support.arrays import Pixels

SENSOR_BITS = 8, 10, 12, 14, 16
OUTLIER_PERCENT = 0.5  # at each end; a dead or a hot pixel says nothing about the range
MIN_CONTRAST = 64  # grey levels


def to_8_bits(samples: NDArray[Any]) -> Pixels:
    """Scale an array of whole numbers from 0 to 65,535.

    They are taken to fill the fewest bits that hold them. If that leaves little contrast, as with a thermal
    camera's counts, their own range is stretched to 0..255.
    """
    high_bytes = samples >> 8
    if np.array_equal(high_bytes, samples & 0xFF):  # an 8-bit picture that was saved in 16
        return np.asarray(high_bytes, np.uint8)

    darkest, brightest = np.percentile(samples, [OUTLIER_PERCENT, 100 - OUTLIER_PERCENT])
    bits = next(bits for bits in SENSOR_BITS if brightest < 2**bits)
    grey_level = 2 ** (bits - 8)
    if bits > 8 and 0 < brightest - darkest < MIN_CONTRAST * grey_level:
        levels = (samples - np.float32(darkest)) * np.float32(255 / (brightest - darkest))
    else:
        levels = samples // grey_level
    return np.asarray(levels.clip(0, 255), np.uint8)
