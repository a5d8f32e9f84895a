"""Retinex on one thread, beside the same formula in OpenCV."""

from dataclasses import astuple

import cv2
import numpy as np

from benchmarks.options import Options
from benchmarks.scenes import crops
from benchmarks.timing import compare
from vreid_infer import Retinex, _native, retinex
from vreid_infer.support.arrays import Pixels

SETTINGS = Retinex()
UNPACKED = astuple(SETTINGS)
MIRROR = cv2.BORDER_REFLECT


def pyramid(image: Pixels) -> Pixels:
    """Blurs, logarithm and power all on a 32x32 copy; only the gain is scaled back up."""
    size = image.shape[1::-1]
    small = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    while small.shape[0] >= 64 and not any(side % 2 for side in small.shape):  # OpenCV's fastest reduction
        small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    fine = cv2.resize(small, (32, 32), interpolation=cv2.INTER_AREA).astype(np.float32) + SETTINGS.offset
    coarse = cv2.resize(fine, (8, 8), interpolation=cv2.INTER_AREA)
    first, second, third = SETTINGS.sigmas
    wide = cv2.GaussianBlur(coarse, (0, 0), second / 32, borderType=MIRROR)
    wide *= cv2.GaussianBlur(coarse, (0, 0), third / 32, borderType=MIRROR)
    light = cv2.GaussianBlur(fine, (0, 0), first / 8, borderType=MIRROR) * cv2.resize(wide, (32, 32))
    gain = cv2.resize(((SETTINGS.target + SETTINGS.offset) ** 3 / light) ** (SETTINGS.strength / 3), size)
    channels = cv2.split(image)
    brightest = cv2.max(cv2.max(channels[0], channels[1]), channels[2])
    gain = cv2.min(gain, cv2.divide(255.0, brightest.astype(np.float32)))
    return cv2.merge([cv2.multiply(channel, gain, dtype=cv2.CV_8U) for channel in channels])


def gaussian(image: Pixels) -> list[object]:
    """Only the three blurs of the usual three-channel implementation."""
    pixels = image.astype(np.float32)
    return [cv2.GaussianBlur(pixels, (0, 0), sigma, borderType=MIRROR) for sigma in SETTINGS.sigmas]


def measure(images: list[Pixels], with_gaussian: bool, turns: tuple[int, int]) -> None:
    candidates = {"retinex": lambda n: retinex(images[n % len(images)], threads=1)}
    for isa in _native.instruction_sets()[1:]:  # what other processors get
        candidates[f"its {isa} kernel"] = lambda n, isa=isa: _native.retinex(
            images[n % len(images)][None], True, UNPACKED, 1, isa
        )
    candidates["OpenCV pyramid"] = lambda n: pyramid(images[n % len(images)])
    if with_gaussian:
        candidates["three-channel GaussianBlur"] = lambda n: gaussian(images[n % len(images)])
    compare("Retinex at {1}x{0}".format(*images[0].shape), candidates, *turns)
    error = max(np.abs(pyramid(image).astype(int) - retinex(image)).max() for image in images)
    print(f"  the pyramid is up to {error} grey levels off")


def run(options: Options) -> None:
    cv2.setNumThreads(1)
    real = crops(options.data)[:8]
    for size in (20, 20), (96, 96), (256, 256), (1920, 1080), (3840, 2160):
        measure([cv2.resize(crop, size) for crop in real], size == (256, 256), options.turns(5, 20))
