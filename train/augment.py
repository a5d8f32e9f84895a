"""Random changes to training images. They take and return HxWx3 uint8 RGB."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator

from vreid_infer.support.arrays import Pixels


def distort(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """The same vehicle as another camera might see it."""
    image = change_viewpoint(image, rng, strength)
    if rng.random() < 0.3:
        image = cast_shadow(image, rng, strength)
    image = change_colour_response(image, rng, strength)
    if rng.random() < 0.4:
        image = blur(image, rng, strength)
    return add_noise(image, rng, strength) if rng.random() < 0.3 else image


def change_viewpoint(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """A random homography: looser or tighter framing, roll and perspective."""
    height, width = image.shape[:2]
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) - 0.5
    angle = rng.normal(0, 0.15 * strength)
    roll = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    moved = corners * (1 + strength * rng.uniform(-0.3, 0.15, 2)) @ roll
    moved += strength * (rng.uniform(-0.14, 0.14, (4, 2)) + rng.uniform(-0.1, 0.1, 2))
    in_pixels = ((np.stack([moved, corners]) + 0.5) * (width, height) - 0.5).astype(np.float32)
    matrix = cv2.getPerspectiveTransform(*in_pixels)
    return np.asarray(cv2.warpPerspective(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE))


def cast_shadow(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """Darken one side of a random soft edge."""
    x, y = _coordinates(image)
    angle, shift, depth = rng.uniform((0, -0.3, 0.2), (2 * np.pi, 0.3, 0.6)).tolist()
    side = np.clip((x * np.cos(angle) + y * np.sin(angle) + shift) * 8 + 0.5, 0, 1)
    return np.asarray(image * (1 - strength * depth * side)[:, :, None], np.uint8)


def change_colour_response(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """Change an RGB image's saturation, white balance, exposure, gamma and haze at random."""
    saturation = np.exp(strength * rng.uniform(-0.6, 0.4))
    mixing = saturation * np.eye(3) + (1 - saturation) / 3 + strength * rng.normal(0, 0.015, (3, 3))
    gain = np.exp(strength * (rng.uniform(-0.45, 0.25) + rng.normal(0, 0.05, 3)))
    gamma = np.exp(strength * rng.uniform(-0.35, 0.35))
    haze = strength * rng.uniform(-0.08, 0.15)
    levels = (np.linspace(0, 1, 256)[:, None, None] ** gamma * (1 - haze) + haze) * gain
    return np.asarray(cv2.LUT(cv2.transform(image, mixing), np.clip(255 * levels, 0, 255).astype(np.uint8)))


def blur(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """A distant or badly focused vehicle: fewer pixels, a different number on each axis."""
    height, width = image.shape[:2]
    across, down = np.exp(-strength * rng.uniform(0.3, 1.3) + rng.normal(0, 0.1, 2)) * (width, height)
    soft = cv2.GaussianBlur(image, (0, 0), 0.4 * width / across, sigmaY=0.4 * height / down)
    small = cv2.resize(soft, (max(1, round(across)), max(1, round(down))))
    return np.asarray(cv2.resize(small, (width, height)))


def add_noise(image: Pixels, rng: Generator, strength: float) -> Pixels:
    """Sensor noise of up to 10 grey levels either way."""
    reach = 1 + int(strength * rng.uniform(0, 10))
    return np.asarray(cv2.add(image, rng.integers(-reach, reach + 1, image.shape, np.int16), dtype=cv2.CV_8U))


def repaint(image: Pixels, rng: Generator) -> Pixels:
    """Another vehicle of the same shape. Equal generators give equal paint.

    The vehicle is taken to be what lies near the centre and differs from the border's colour.
    """
    paint = np.array(
        colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.45, 0.95), rng.uniform(0.4, 1)), np.float32
    )
    pixels = image.astype(np.float32)
    road = np.median(np.vstack([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    x, y = _coordinates(image)
    central = np.clip(5 - 16 * np.sqrt(x**4 + y**4) * 1.25, 0, 1)
    differs = np.clip(cv2.transform(np.abs(pixels - road), np.full((1, 3), 1 / 90)) - 0.3, 0, 1)
    lightness = cv2.transform(pixels, np.full((1, 3), 1 / 3))
    painted = cv2.merge([(40 + 0.84 * lightness) * channel for channel in paint])
    mask = (central * differs * np.clip(lightness / 40 - 0.5, 0, 1)).astype(np.float32)
    return np.asarray(cv2.blendLinear(painted, pixels, mask, 1 - mask), np.uint8)


def erase(image: Pixels, rng: Generator) -> None:
    """Random erasing, in place: fill 2 to 30% of the image with one random grey."""
    height, width = image.shape[:2]
    area = rng.uniform(0.02, 0.3)
    aspect = np.exp(rng.uniform(-1.2, 1.2))
    rows = int(height * np.sqrt(area * aspect))
    columns = int(width * np.sqrt(area / aspect))
    top, left = rng.integers(0, (height - rows + 1, width - columns + 1))
    image[top : top + rows, left : left + columns] = rng.integers(40, 216)


def _coordinates(image: Pixels) -> tuple[np.typing.NDArray[np.float32], np.typing.NDArray[np.float32]]:
    """Columns and rows from -0.5 to 0.5, shaped to broadcast."""
    height, width = image.shape[:2]
    x = np.linspace(-0.5, 0.5, width, dtype=np.float32)
    y = np.linspace(-0.5, 0.5, height, dtype=np.float32)
    return x, y[:, None]
