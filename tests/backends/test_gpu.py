"""Needs a GPU. Each backend is tested if its package is installed."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import onnxruntime as ort
import pytest
import torch

from tests.helpers import (
    TINY_FLAGS,
    clustered,
    cosines,
    hard_homographies,
    needs_download,
    street,
    street_detector,
)
from vreid_infer import Detector, Embedder, Gallery, ModelInfo
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.frames import device_image
from vreid_infer.backends.cuda.plugin import plugin_path
from vreid_infer.cli.entry import main
from vreid_infer.export.convert import export
from vreid_infer.models.named import LARGE, SMALL, SMALL_1, model_file
from vreid_infer.pixels.boxes import crop_boxes
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.train.inference.cuda_backend import kernel_warp
from vreid_infer.train.models.perspective import warp

pytestmark = pytest.mark.gpu


def require_cuda_provider():
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")


@pytest.fixture(params=["pytorch", "onnxruntime", "tensorrt"])
def model(request, checkpoint, exported, tmp_path):
    if request.param == "pytorch":
        return checkpoint
    if request.param == "onnxruntime":
        require_cuda_provider()
        return exported("tensorrt", "fp16")
    pytest.importorskip("tensorrt")
    export(exported(), tmp_path / "m.engine", max_batch=16)
    return tmp_path / "m.engine"


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-4)])
@pytest.mark.parametrize("shape", [(64, 64, 64), (8, 1, 1), (5, 17, 33), (24, 31, 2)])
def test_the_warp_kernel(layout, dtype, tolerance, shape):
    maps = torch.rand(12, *shape).to(dtype, memory_format=layout)
    homographies = hard_homographies(np.random.default_rng(0), 12)
    found = kernel_warp(maps.cuda(), homographies.cuda()).cpu()
    assert (found - warp(maps.float(), homographies)).abs().max() <= tolerance


def test_the_crop_kernel():
    frame = np.random.default_rng(0).integers(0, 256, (301, 403, 3), np.uint8)
    boxes = [[0, 0, 403, 301], [402, 300, 403, 301], *([n, 2 * n, 30 + 5 * n, 20 + 4 * n] for n in range(70))]
    out = torch.empty(len(boxes), 80, 80, 3, dtype=torch.uint8, device="cuda")
    on_gpu = crop_boxes(device_image(torch.from_numpy(frame).cuda(), "bgr"), boxes)
    kernels.resize_crops(driver.get_device(0), 0, on_gpu, out.data_ptr(), 80)
    expected = prepare_batch(crop_boxes(frame, boxes), ModelInfo("sdlau", 80, 8, None))
    assert np.abs(out.cpu().numpy().astype(int) - expected).max() <= 1


def test_any_batch_from_many_threads(model, checkpoint, crops):
    served, expected = Embedder(model, "cuda"), Embedder(checkpoint, "cpu").embed(crops * 3)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(served.embed, ((crops * 3)[n : 2 * n + 1] for n in range(70)))
    for n, rows in enumerate(results):
        assert cosines(rows, expected[n : 2 * n + 1]).mean() >= 0.999


@pytest.mark.parametrize("target", ["onnxruntime", "boxmot"])
def test_exports_for_other_targets(exported, crops, target):
    require_cuda_provider()
    served, expected = Embedder(exported(target), "cuda"), Embedder(exported(), "cpu").embed(crops)
    for count in 48, 1, 5, 48:
        assert cosines(served.embed(crops[:count]), expected[:count]).min() >= 0.999


@pytest.mark.parametrize(
    "named", [SMALL, SMALL_1, pytest.param(LARGE, marks=needs_download)], ids=lambda named: named.name
)
def test_a_named_model_runs_in_16_bits_by_default(named, crops):
    require_cuda_provider()
    served = Embedder(named.name)
    assert (served.device, served.info.precision) == ("cuda:0", "fp16")
    assert cosines(served.embed(crops), Embedder(model_file(named.name), "cpu").embed(crops)).min() >= 0.999


@contextmanager
def a_detector_that_waits_for_the_device():
    """As Ultralytics does around each stage. Gives the errors that it met."""
    errors, stop = [], threading.Event()

    def wait_again_and_again():
        while not stop.wait(0.0005):
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                errors.append(error)

    thread = threading.Thread(target=wait_again_and_again)
    thread.start()
    try:
        yield errors
    finally:
        stop.set()
        thread.join()


def test_serving_beside_a_detector(model, checkpoint, crops):
    served, expected = Embedder(model, "cuda"), Embedder(checkpoint, "cpu").embed(crops)
    with a_detector_that_waits_for_the_device() as errors:
        for count in 1, 48, 2, 20, 3, 9, 5:
            assert cosines(served.embed(crops[:count]), expected[:count]).mean() >= 0.999
    assert not errors


def test_work_that_reads_the_host_is_never_replayed():
    device = driver.get_device(0)
    with device.current(), closing(driver.Resources(device)) as resources:
        stream, memory, host = resources.stream(), resources.memory(16), resources.pinned((8,), np.uint8)
        assert resources.graph(
            stream, lambda: driver.call("cuMemcpyDtoDAsync", memory, memory + 8, 8, stream)
        )
        upload = "cuMemcpyHtoDAsync", memory, host.ctypes.data, 8, stream
        assert resources.graph(stream, lambda: driver.call(*upload)) is None


def test_a_frame_on_the_gpu_gives_the_hosts_vectors(model):
    frame = (
        torch.randint(0, 256, (30, 40, 3), dtype=torch.uint8).repeat_interleave(9, 0).repeat_interleave(9, 1)
    )
    served, boxes = Embedder(model, "cuda"), [[n, 2 * n, 30 + 4 * n, 20 + 5 * n] for n in range(70)]
    with torch.cuda.stream(torch.cuda.Stream()):
        found = served.embed_boxes(frame.cuda().flip(0).flip(0), boxes)
    assert cosines(found, served.embed_boxes(frame.numpy(), boxes)).mean() >= 0.9995


def test_reopening_leaks_no_gpu_memory(model, crops):
    free = []
    for _ in range(8):
        Embedder(model, "cuda").embed(crops)
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()  # torch keeps one for each stream that it has seen
        torch.cuda.empty_cache()
        free.append(torch.cuda.mem_get_info()[0])
    assert free[2] - free[-1] < 8 * 2**20


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("plugin", [False, True])
def test_engines(exported, checkpoint, crops, tmp_path, precision, plugin):
    pytest.importorskip("tensorrt")
    if plugin and not (plugin_path().is_file() and Embedder(checkpoint, "cpu").info.architecture == "lfasm"):
        pytest.skip("needs LFASM and `vreid build-plugin`")
    assert (
        export(exported(), tmp_path / "m.engine", precision=precision, crops=crops, plugin=plugin).mean
        >= 0.99
    )


@pytest.mark.parametrize("architecture", ["sdlau", "lfasm"])
def test_training(vehicles, tmp_path, architecture):
    flags = [*TINY_FLAGS, "--device", "cuda", "--model", architecture, "--recipe", "modern", "--epochs", "3"]
    assert main(["train", str(vehicles), *flags, "--out", str(tmp_path)]) == 0
    assert Embedder(tmp_path / "model.safetensors", "cpu").info.provenance["steps"] == 3


def test_a_detector_on_the_gpu(tmp_path):
    require_cuda_provider()
    file, (frame, _) = street_detector(tmp_path / "d.onnx"), street({1: 10, 2: 250})
    on_host = Detector(file, "cpu")(frame)
    assert len(on_host) == 2
    np.testing.assert_allclose(Detector(file, "cuda")(frame), on_host, atol=0.01)


def test_a_gallery_scans_on_the_gpu(tmp_path):
    vectors = clustered(np.random.default_rng(0), 80_000, 128, 500)[0]
    with Gallery(tmp_path / "g") as host, Gallery(tmp_path / "g", device="cuda") as gpu:
        host.add(vectors, map(str, range(len(vectors))))
        assert gpu.search(vectors[:300]).keys == host.search(vectors[:300]).keys
