"""Needs a GPU. Each backend is tested if its package is installed."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnxruntime as ort
import pytest
import torch

from tests.backends.conftest import require_cuda_provider
from tests.backends.cuda.test_kernels import check_the_crop_kernel
from tests.backends.test_gpu_backends import check_that_replays_leave_the_host_alone
from tests.helpers import (
    TINY_FLAGS,
    clustered,
    cosines,
    hard_homographies,
    needs_download,
    street,
    street_detector,
)
from vreid_infer import Detector, Embedder, Gallery
from vreid_infer.backends.cuda.plugin import plugin_path
from vreid_infer.cli.entry import main
from vreid_infer.export.convert import export
from vreid_infer.models.named import LARGE, SMALL, SMALL_1, model_file
from vreid_infer.train.inference.cuda_backend import kernel_warp
from vreid_infer.train.models.perspective import warp

pytestmark = pytest.mark.gpu
each_backend = pytest.mark.parametrize("backend", ["pytorch", "onnxruntime", "tensorrt"], indirect=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 5e-4)])
@pytest.mark.parametrize("shape", [(64, 64, 64), (8, 1, 1), (5, 17, 33), (24, 31, 2)])
def test_the_warp_kernel(layout, dtype, tolerance, shape):
    maps = torch.rand(12, *shape).to(dtype, memory_format=layout)
    homographies = hard_homographies(np.random.default_rng(0), 12)
    found = kernel_warp(maps.cuda(), homographies.cuda()).cpu()
    assert (found - warp(maps.float(), homographies)).abs().max() <= tolerance


def test_the_crop_kernel():
    check_the_crop_kernel(lambda array: torch.from_numpy(array).cuda())


@each_backend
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


@each_backend
def test_serving_beside_a_detector(model, checkpoint, crops):
    served, expected = Embedder(model, "cuda"), Embedder(checkpoint, "cpu").embed(crops)
    with a_detector_that_waits_for_the_device() as errors:
        for count in 1, 48, 2, 20, 3, 9, 5:
            assert cosines(served.embed(crops[:count]), expected[:count]).mean() >= 0.999
    assert not errors


@each_backend
def test_opening_beside_a_detector(model, checkpoint, crops):
    with a_detector_that_waits_for_the_device():
        served = Embedder(model, "cuda")
    assert cosines(served.embed(crops), Embedder(checkpoint, "cpu").embed(crops)).mean() >= 0.999


@each_backend
def test_every_bucket_is_a_graph(model):
    served = Embedder(model, "cuda")
    assert all(ready.is_graph for slot in served._opened.slots for ready in slot.buckets.values())


def test_a_replay_never_touches_the_host():
    check_that_replays_leave_the_host_alone()


def test_doctor_launches_our_kernel(capsys):
    main(["doctor"])
    assert re.search(r"cuda:0, our kernels +run on", capsys.readouterr().out)


@pytest.mark.parametrize("target", ["boxmot", "ultralytics", "tensorrt"])
def test_no_node_falls_back_to_the_cpu(exported, target):
    """boxmot opens a model in this way."""
    require_cuda_provider()
    ort.preload_dlls()
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = ort.InferenceSession(exported(target), options, providers=["CUDAExecutionProvider"])
    assert session.get_providers()[0] == "CUDAExecutionProvider"


@each_backend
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
