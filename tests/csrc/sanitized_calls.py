"""Calls all the C++ with seeded random shapes and strides. test_kernel_builds.py adds the sanitizers.

Arguments: the extension module, and the host build of the CUDA kernels. Every array is an allocation of
its exact size, so that a step past either end is seen.
"""

import ctypes
import importlib.util
import sys

import numpy as np

spec = importlib.util.spec_from_file_location("vreid_infer._native", sys.argv[1])
native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(native)

import vreid_infer  # noqa: E402
from vreid_infer.backends.cuda import kernels  # noqa: E402
from vreid_infer.backends.frames import open_frame  # noqa: E402
from vreid_infer.pixels.crops import Crops, Picture  # noqa: E402
from vreid_infer.retrieval import nearest  # noqa: E402

assert nearest._native.__file__ == sys.argv[1]
rng, host = np.random.default_rng(0), ctypes.CDLL(sys.argv[2])


def side(largest):
    return int(np.exp(rng.uniform(0, np.log(largest + 1))))


def strided(shape):
    """Random bytes with axes in any order, and steps that skip, run backwards or stand still."""
    plain = rng.random() < 0.4
    order = np.arange(len(shape)) if plain else rng.permutation(len(shape))
    steps = rng.choice([1, 1, -1] if plain else [1, 1, -1, 2, -3, 0], len(shape))
    lengths = (np.array(shape) - 1) * np.abs(steps) + 1
    stored = rng.integers(0, 256, lengths[order], np.uint8).transpose(np.argsort(order))
    return np.broadcast_to(stored[tuple(slice(None, None, step or 1) for step in steps)], shape)


def images():
    for _ in range(150):
        batch, bgr = strided((side(3), side(200), side(200), 3)), bool(rng.integers(2))
        sigmas = tuple(np.exp(rng.uniform(np.log(4), np.log(4096), 3)).tolist())
        settings, shape = (
            (sigmas, rng.random(), rng.uniform(1, 255), rng.uniform(4, 255)),
            (side(99), side(99), 3),
        )
        results = []
        for isa in native.instruction_sets():
            resized, both = np.empty(shape, np.uint8), np.empty(shape, np.uint8)
            native.prepare(batch[0], bgr, None, resized, isa)
            native.prepare(batch[-1], bgr, settings, both, isa)
            results.append(np.append(resized, native.retinex(batch, bgr, settings, side(3), isa)).astype(int))
        assert np.ptp(results, axis=0).max() <= 1
        native.blur_basis(side(300), sigmas)
        native.resize_plainly(batch[0], resized)


def random_picture():
    if rng.random() < 0.5:
        return Picture.of(strided((side(99), side(99), 3)))
    height, width = 2 * side(50), 2 * side(50)
    luma, chroma = (rng.integers(0, 256, (rows, width), np.uint8)[::-1] for rows in (height, height // 2))
    return open_frame(vreid_infer.NV12(luma, chroma, matrix="bt709", range="full"), "rgb")


def crops():
    """From boxes, through a staging buffer of any size, to the kernel's result."""
    for _ in range(300):
        picture, height, width = random_picture(), side(30), side(30)
        boxes = rng.uniform(-9, 110, (side(9), 4))
        boxes[rng.random(boxes.shape) < 0.05] = rng.choice([np.nan, np.inf, -1e300])
        spans, _ = native.box_spans(boxes, picture.height, picture.width, bool(rng.integers(2)))
        cut = Crops.cut(picture, spans)
        arrays = cut.read()
        staging = np.empty(side(100_000), np.uint8)
        ready, _ = native.stage_crops(cut.table, staging, staging.ctypes.data)
        assert cut.table["on_host"].tolist() == [False] * ready + [True] * (len(cut) - ready)

        on_gpu, on_host = np.empty((2, len(cut), height, width, 3), np.uint8)
        job = kernels.crop_job(cut.table, on_gpu.ctypes.data, height, width)
        host.vreid_crop(job, height * width + 9, len(cut))
        for array, row in zip(arrays, on_host, strict=True):
            native.prepare(array, False, None, row)
        assert np.abs(on_gpu.astype(int) - on_host).max() <= 1


def warps():
    for _ in range(100):
        half, last, count, height, width = *rng.integers(2, size=2).tolist(), side(3), side(20), side(20)
        channels = side(3) * 8 if last else side(20)
        maps = np.ones(count * channels * height * width, np.float16 if half else np.float32)
        out, homographies = (
            np.zeros_like(maps),
            rng.choice([0, 1, -0.3, 1e-6, 1e30, np.nan, np.inf], 9 * count),
        )
        homographies = homographies.astype(np.float32)
        addresses = (array.ctypes.data for array in (maps, homographies, out))
        job = kernels._WarpJob(*addresses, channels, height, width, half, last)
        host.vreid_warp(ctypes.byref(job), maps.size // count + 9, count)
        np.testing.assert_allclose(out, 1, atol=1e-3)


def rankings():
    for _ in range(40):
        dim, count, k, asked = side(200), side(2500), side(40), side(rng.choice([4, 140]))
        items, queries = (strided((rows, dim)).astype(np.float32) - 127.5 for rows in (count, asked))
        units = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, items)]
        cameras, times = rng.integers(0, 3, count), rng.random(count)
        passing = (cameras < 2) & (times >= 0.2)
        with vreid_infer.Gallery(threads=side(4)) as gallery:
            gallery.add(items[::-1], map(str, range(count)), cameras[::-1].tolist(), times[::-1])
            for nearest.VARIANT in native.scan_variants():
                wanted = {"0", "1"}.intersection(gallery.cameras())
                scores = gallery.search(queries[::-1], k, cameras=wanted, since=0.2).scores[::-1]
                np.testing.assert_allclose(
                    scores, -np.sort(-units[0] @ units[1][passing].T)[:, :k], atol=1e-5
                )
        ids, items = np.append(0, rng.integers(0, side(9), min(count, 300) - 1)), items[:300]
        for rerank in False, True:
            labels = np.zeros(len(queries), int), ids, np.zeros(len(queries)), np.append(1, cameras[1:300])
            assert 0 < vreid_infer.evaluate(queries, items, *labels, rerank=rerank).mAP <= 1
        vreid_infer.rerank(queries, items, k, k1=side(30), k2=side(9), threads=side(4))


if __name__ == "__main__":
    images()
    crops()
    warps()
    rankings()
