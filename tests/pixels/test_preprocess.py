import threading
import time
from dataclasses import astuple

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.helpers import blocky_image, reference_retinex
from vreid_infer import ImageError, ModelInfo, Retinex, _native, retinex
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.reports.drawing import draw_vehicle

SHAPES = [(256, 256), (1, 1), (1, 300), (300, 1), (2, 3), (17, 65), (96, 96), (131, 67), (5, 700)]
every_variant = pytest.mark.parametrize("isa", _native.instruction_sets())


def resize(image, height, width, isa=None, bgr=False):
    out = np.empty((height, width, 3), np.uint8)
    _native.prepare(image, bgr, None, out, isa)
    return out


@every_variant
@pytest.mark.parametrize("shape", SHAPES)
def test_retinex_follows_the_formula(isa, shape):
    rng = np.random.default_rng(shape)
    images = [blocky_image(rng, *shape), *(np.full((*shape, 3), level, np.uint8) for level in (0, 3, 255))]
    found = _native.retinex(np.stack(images), False, astuple(Retinex()), 2, isa)
    for image, result in zip(images, found, strict=True):
        assert np.abs(result - reference_retinex(image)).max() < 0.7  # rounding alone gives 0.5


@pytest.mark.parametrize("settings", [Retinex((4, 9, 4096), 1, 255, 4), Retinex((30, 30, 60), 0.2, 1, 255)])
def test_retinex_with_extreme_settings(settings):
    image = blocky_image(np.random.default_rng(0), 120, 150)
    assert (
        np.abs(retinex(image, color="rgb", settings=settings) - reference_retinex(image, settings)).max() < 1
    )


def test_retinex_takes_bgr_by_default():
    image = draw_vehicle(1)
    assert np.abs(retinex(image)[..., ::-1] - reference_retinex(image[..., ::-1])).max() < 1


def test_retinex_evens_the_light_but_keeps_paint_apart():
    image = draw_vehicle(5)
    dim = image // 3
    assert retinex(image).mean() / retinex(dim).mean() < 2 < image.mean() / dim.mean()
    black, white = (retinex(np.full((32, 32, 3), level, np.uint8)).mean() for level in (25, 235))
    assert white - black > 100


def test_any_strides_give_the_result_of_a_packed_copy():
    base = np.random.default_rng(0).integers(0, 256, (60, 80, 4), np.uint8)
    rgb = base[..., :3].copy()
    views = [base[..., :3], rgb[::-1, ::2], rgb[5:40, 7:50], rgb[..., ::-1], rgb.transpose(1, 0, 2)]
    views += [np.asfortranarray(rgb), np.broadcast_to(rgb[:1, :, :1], (9, 80, 3)), base[:, ::-1, 2::-1]]
    for view in views:
        packed = view.copy()
        assert np.array_equal(retinex(view), retinex(packed))
        assert np.array_equal(resize(view, 33, 47, bgr=True), resize(packed, 33, 47)[..., ::-1])
        assert np.array_equal(view, packed)


def test_a_threaded_batch_equals_its_images():
    batch = np.random.default_rng(0).integers(0, 256, (7, 40, 50, 3), np.uint8)[::-1]
    assert np.array_equal(retinex(batch, threads=3), [retinex(image) for image in batch])
    assert retinex(batch[:0]).shape == (0, 40, 50, 3)


def test_other_threads_run_during_retinex():
    batch = np.broadcast_to(np.uint8(9), (60, 512, 512, 3))
    worker = threading.Thread(target=retinex, args=(batch,), kwargs={"threads": 1})
    worker.start()
    turns = 0
    while worker.is_alive():
        turns += 1
        time.sleep(0)
    assert turns > 5  # with the GIL held, this thread would get a turn before the call and one after


@pytest.mark.parametrize(
    "bad", [np.zeros((4, 4, 3)), np.zeros((4, 4), np.uint8), np.zeros((0, 4, 3), np.uint8), "a"]
)
def test_retinex_refuses_other_input(bad):
    with pytest.raises(ImageError, match="expected"):
        retinex(bad)


@every_variant
def test_resize_agrees_with_pillow(isa):
    rng = np.random.default_rng(0)
    for shape in [*SHAPES, *rng.integers(1, 500, (30, 2))]:
        image = rng.integers(0, 256, (*shape, 3), np.uint8)
        height, width = rng.integers(1, 200, 2).tolist()
        expected = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
        assert np.abs(resize(image, height, width, isa).astype(int) - expected).max() <= 1
        assert np.array_equal(resize(image, *shape, isa), image)


def test_the_plain_resize_gives_opencvs_very_pixels():
    rng = np.random.default_rng(0)
    for sides in [(64, 128, 32, 64), (1, 1, 40, 33), *rng.integers(32, 200, (60, 4)).tolist()]:
        image = rng.integers(0, 256, (*sides[:2], 3), np.uint8)
        info = ModelInfo("imported", sides[3], 8, None, resize="opencv", height=sides[2])
        np.testing.assert_array_equal(
            prepare_batch([image], info)[0], cv2.resize(image, sides[:1:-1])[..., ::-1]
        )
