"""Our side of the GPU backends, against the stand-ins. test_gpu.py uses a real GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import onnx
import pytest

from tests.helpers import cosines, street, street_detector
from tests.stand_ins import cuda as stand_in
from tests.stand_ins.cuda import DLPackArray
from vreid_infer import Detector, Embedder
from vreid_infer.backends import gpu_jpeg
from vreid_infer.backends.cuda import driver, graphs, kernels
from vreid_infer.backends.cuda.buckets import fastest_parts
from vreid_infer.export import engine
from vreid_infer.export.convert import export
from vreid_infer.pixels.preprocess import prepare_batch

sdlau_only = pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
FRAME, BOXES = street({1: 10, 2: 250})


@pytest.fixture
def engine_path(fake_gpu, exported, tmp_path):
    export(exported(), tmp_path / "m.engine", precision="fp32", max_batch=6)
    fake_gpu.trt.batches.clear()
    return tmp_path / "m.engine"


@sdlau_only
@pytest.mark.parametrize("capturable", [True, False])
@pytest.mark.reported("mikel-brostrom/boxmot#851", "mikel-brostrom/boxmot#1817")
def test_any_batch_is_split_and_padded(fake_gpu, engine_path, exported, crops, capturable):
    fake_gpu.trt.capturable = capturable
    served, expected = Embedder(engine_path, threads=1), Embedder(exported("tensorrt"), "cpu")
    assert set(fake_gpu.trt.batches) == {(1, 1), (4, 6), (6, 6)}  # each with the profile tuned nearest
    pixels = prepare_batch(crops, served.info)
    fake_gpu.driver.calls.clear()
    for count in 5, 1, 3, 6, 48, 3:
        np.testing.assert_allclose(
            served._opened.run(pixels[:count]), expected.embed(crops[:count]), atol=1e-5
        )
    assert served.device == "cuda:0" and ("cuGraphLaunch" in fake_gpu.driver.calls) == capturable


@sdlau_only
def test_serving_neither_records_nor_waits_for_the_whole_gpu(fake_gpu, engine_path, crops):
    served = Embedder(engine_path)
    fake_gpu.driver.calls.clear()
    for count in 1, 20, 3:
        served.embed(crops[:count])
        served.embed_boxes(DLPackArray(fake_gpu.driver, FRAME), BOXES * count, on_gpu=True)
    assert not {"cuStreamBeginCapture", "cuCtxSynchronize", "cuMemFree"} & set(fake_gpu.driver.calls)


@sdlau_only
def test_a_frame_is_uploaded_once_and_waited_for_once(fake_gpu, engine_path):
    served = Embedder(engine_path)
    fake_gpu.driver.calls.clear()
    served.embed_frames([FRAME, FRAME.copy()], [BOXES, BOXES * 2])
    assert [fake_gpu.driver.calls.count(name) for name in ("cuMemcpyHtoDAsync", "cuStreamSynchronize")] == [
        1,
        1,
    ]


@sdlau_only
@pytest.mark.parametrize(("waits", "has_graphs"), [(2, True), (1000, False)])
def test_a_detectors_wait_during_a_recording_is_survived(
    fake_gpu, engine_path, crops, monkeypatch, waits, has_graphs
):
    expected = Embedder(engine_path).embed(crops)
    begin, statuses = type(fake_gpu.driver).StreamBeginCapture, []

    def begin_beside_a_detector(cuda, *arguments):
        begin(cuda, *arguments)
        if len(statuses) < waits:
            statuses.append(cuda.cuCtxSynchronize()[0].name)

    monkeypatch.setattr(type(fake_gpu.driver), "StreamBeginCapture", begin_beside_a_detector)
    served = Embedder(engine_path)
    assert set(statuses) == {"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}
    assert {ready.is_graph for slot in served._opened.slots for ready in slot.buckets.values()} == {
        has_graphs
    }
    np.testing.assert_allclose(served.embed(crops), expected, atol=1e-5)


@sdlau_only
def test_a_graph_that_gives_other_vectors_is_not_kept(fake_gpu, engine_path, crops, monkeypatch):
    expected = Embedder(engine_path).embed(crops)
    monkeypatch.setattr(type(fake_gpu.driver), "GraphLaunch", lambda *arguments: None)
    np.testing.assert_allclose(Embedder(engine_path).embed(crops), expected, atol=1e-5)


@sdlau_only
@pytest.mark.parametrize("kind", ["CudaArray", "DLPackArray"])
def test_the_stand_in_notices_a_missing_wait(fake_gpu, engine_path, monkeypatch, kind):
    served = Embedder(engine_path)
    monkeypatch.setattr(driver, "follow", lambda *arguments: None)
    unwritten = served.embed_boxes(getattr(stand_in, kind)(fake_gpu.driver, FRAME), BOXES)
    np.testing.assert_allclose(unwritten, served.embed_boxes(0 * FRAME, BOXES), atol=1e-5)


@sdlau_only
@pytest.mark.parametrize("kind", ["CudaArray", "DLPackArray"])
def test_a_frame_on_the_second_gpu(fake_gpu, engine_path, kind):
    fake_gpu.driver.gpus = 2
    for device, is_downloaded in ("cuda:1", False), ("cuda:0", True):
        served = Embedder(engine_path, device)
        fake_gpu.driver.calls.clear()
        found = served.embed_boxes(getattr(stand_in, kind)(fake_gpu.driver, FRAME, gpu=1), BOXES)
        assert ("cuMemcpyDtoH" in fake_gpu.driver.calls) == is_downloaded
        np.testing.assert_allclose(found, served.embed_boxes(FRAME, BOXES), atol=1e-5)
    with driver.get_device(1).current(), pytest.raises(AssertionError, match="cuda:1 is current"):
        driver.call("cuStreamSynchronize", served._opened.slots[0].stream)


@sdlau_only
def test_without_nvrtc_the_host_resizes(fake_gpu, engine_path, monkeypatch):
    from cuda.bindings import nvrtc

    def missing(*arguments):
        raise RuntimeError("Failed to dlopen libnvrtc.so")

    expected = Embedder(engine_path).embed_boxes(FRAME, BOXES)
    driver.get_device.cache_clear()
    monkeypatch.setattr(kernels, "compile_kernels", kernels.compile_kernels.__wrapped__)
    monkeypatch.setattr(nvrtc, "nvrtcCreateProgram", missing)
    with pytest.warns(UserWarning, match="NVRTC"):
        served = Embedder(engine_path)
    found = served.embed_boxes(DLPackArray(fake_gpu.driver, FRAME), BOXES, on_gpu=True)
    assert cosines(found.numpy(), expected).min() > 0.999


def test_a_jpeg_decoder_that_gives_other_pixels_is_not_used(fake_gpu, crops):
    fake_gpu.codec.order = "BGR"
    assert gpu_jpeg.decode_on_gpu(crops[:2], 0) == {}


def test_every_count_is_divided_in_the_fastest_way():
    small_gpu = fastest_parts({size: 2 + size for size in (64, 32, 12, 4, 1)})
    large_gpu = fastest_parts({size: 100 + size for size in (64, 32, 12, 4, 1)})
    assert sorted(part.bucket for part in small_gpu[33]) == [1, 32]
    assert large_gpu[33] == [(0, 33, 64)]
    for times in np.random.default_rng(0).uniform(1, 9, (50, 4)):
        seconds = dict(zip((20, 12, 4, 1), times, strict=True))
        for count, parts in enumerate(fastest_parts(seconds)):
            assert [row for start, size, _ in parts for row in range(start, start + size)] == list(
                range(count)
            )
            assert all(0 < part.size <= part.bucket for part in parts)
            alike = min(-(-count // size) * time for size, time in seconds.items())
            assert sum(seconds[part.bucket] for part in parts) <= alike + 1e-9


@sdlau_only
@pytest.mark.reported("GeekAlexis/FastMOT#65")
def test_threads_share_an_engine_and_nothing_leaks(fake_gpu, engine_path, crops):
    served = Embedder(engine_path)
    expected = served.embed(crops)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(served.embed, (crops[n : n + 1 + n % 9] for n in range(36))))
    for n, rows in enumerate(results):
        np.testing.assert_allclose(rows, expected[n : n + len(rows)], atol=1e-5)
    assert fake_gpu.driver.live
    del served
    gc.collect()
    assert not fake_gpu.driver.live


@sdlau_only
@pytest.mark.reported("GeekAlexis/FastMOT#127")
def test_a_foreign_or_damaged_engine_says_how_to_rebuild(fake_gpu, engine_path):
    fake_gpu.trt.__version__ = "11.1.0"
    with pytest.raises(RuntimeError, match=r"TensorRT 10\.3\.0, but .* 11\.1\.0.*vreid export"):
        Embedder(engine_path)
    fake_gpu.trt.__version__, fake_gpu.driver.gpu_name = "10.3.0", b"Another"
    driver.get_device.cache_clear()
    with pytest.raises(RuntimeError, match=r"Fake GPU.*Another.*vreid export"):
        Embedder(engine_path)
    with pytest.raises(ValueError, match="GPU only"):
        Embedder(engine_path, "cpu")
    engine_path.write_bytes(engine_path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"damaged.*vreid export"):
        Embedder(engine_path)
    engine_path.with_name("m.engine.json").unlink()
    with pytest.raises(FileNotFoundError, match="Copy both"):
        Embedder(engine_path)


@sdlau_only
def test_an_engine_that_disagrees_is_not_kept(fake_gpu, exported, tmp_path, monkeypatch):
    without_retinex = exported().read_bytes()
    monkeypatch.setattr(engine, "build_plan", lambda *arguments: without_retinex)
    with pytest.raises(RuntimeError, match="nothing was written"):
        export(exported("tensorrt"), tmp_path / "m.engine")
    assert not list(tmp_path.iterdir())


@sdlau_only
def test_a_triton_repository_with_an_engine(fake_gpu, exported, tmp_path):
    export(exported("tensorrt"), tmp_path, target="triton-tensorrt")
    assert (tmp_path / "vreid/1/model.plan").is_file() and "tensorrt_plan" in (
        tmp_path / "vreid/config.pbtxt"
    ).read_text()


@sdlau_only
@pytest.mark.parametrize("target", ["tensorrt", "boxmot"])
def test_onnx_runtime_replays_graphs_for_any_batch(fake_gpu, exported, crops, target):
    served, expected = Embedder(exported(target)), Embedder(exported(target), "cpu").embed(crops * 2)
    (session,) = fake_gpu.ort.sessions
    runs_to_record = session.runs
    for start, count in enumerate((4, 3, 70, 1)):
        rows = slice(start, start + count)
        assert cosines(served.embed((crops * 2)[rows]), expected[rows]).min() > 0.9995
    assert session.runs == runs_to_record


@sdlau_only
def test_a_plain_export_runs_in_16_bits_on_a_gpu(fake_gpu, exported, crops):
    served = Embedder(exported())
    assert (served.device, served.info.precision, served.info.retinex_in_graph) == ("cuda:0", "fp16", True)
    operators = {node.op_type for node in onnx.load_from_string(fake_gpu.ort.sessions[0].model).graph.node}
    assert not operators & {"Shape", "Range"}
    assert cosines(served.embed(crops), Embedder(exported(), "cpu").embed(crops)).min() > 0.999


@sdlau_only
def test_a_plain_export_that_16_bits_would_change_runs_as_it_is(fake_gpu, exported, crops, monkeypatch):
    monkeypatch.setattr("vreid_infer.export.rewrites.add_retinex", lambda *arguments: None)
    served = Embedder(exported())
    assert (served.device, served.info.precision) == ("cuda:0", "fp32")
    assert cosines(served.embed(crops), Embedder(exported(), "cpu").embed(crops)).min() > 0.9999


@sdlau_only
def test_a_cpus_int8_file_goes_to_a_gpu_only_when_asked(fake_gpu, exported):
    assert Embedder(exported("onnxruntime", "int8")).device == "cpu"
    assert Embedder(exported("onnxruntime", "int8"), "cuda").device == "cuda:0"


def check_that_replays_leave_the_host_alone():
    device = driver.get_device(0)
    with device.current(), closing(driver.Resources(device)) as resources:
        stream, memory, host = resources.stream(), resources.memory(8), resources.pinned((8,), np.uint8)
        download = partial(driver.call, "cuMemcpyAsync", host.ctypes.data, memory, 8, stream)
        assert graphs.record(resources, stream, download) is None

        host[:] = range(8)
        upload = partial(driver.call, "cuMemcpyHtoDAsync", memory, host.ctypes.data, 8, stream)
        replay = graphs.record(resources, stream, upload)
        host[:] = 99
        replay()
        download()
        driver.call("cuStreamSynchronize", stream)
        assert host.tolist() == list(range(8))


def test_a_replay_never_touches_the_host(fake_gpu):
    check_that_replays_leave_the_host_alone()


def test_a_detector_does_not_fall_back_to_the_cpu_in_silence(fake_gpu, tmp_path):
    fake_gpu.ort.starts = False
    file = street_detector(tmp_path / "d.onnx")
    with pytest.raises(RuntimeError, match="cuda:0 is not usable"):
        Detector(file, "cuda")
    with pytest.warns(UserWarning, match="using the CPU"):
        assert len(Detector(file)(street({1: 10})[0])) == 1


def test_a_gpu_that_onnx_runtime_cannot_start_is_never_silent(fake_gpu):
    fake_gpu.ort.starts = False
    with pytest.raises(RuntimeError, match="cuda:0 is not usable"):
        Embedder(device="cuda")
    with pytest.warns(UserWarning, match="using the CPU") as warned:
        assert Embedder().device == "cpu"
    assert warned[0].filename == __file__
