"""Our side of the GPU backends, against the stand-ins of fake_cuda.py. test_gpu.py uses a real GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from tests.helpers import cosines, street, street_detector
from vreid_infer import Detector, Embedder, ImageError
from vreid_infer.backends import onnx_cuda
from vreid_infer.backends.cuda import driver
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.cli.entry import main
from vreid_infer.export import engine
from vreid_infer.export.convert import export
from vreid_infer.pixels.preprocess import prepare_batch

sdlau_only = pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
FRAME = np.kron(np.random.default_rng(0).integers(0, 256, (12, 16, 4)), np.ones((10, 10, 1))).astype(np.uint8)
BOXES = [[3 * n - 5, n, 40 + 7 * n, 30 + 5 * n] for n in range(15)]


@pytest.fixture
def engine_path(fake_gpu, exported, tmp_path):
    export(exported(), tmp_path / "m.engine", precision="fp32", max_batch=6)
    fake_gpu.batches.clear()
    return tmp_path / "m.engine"


@sdlau_only
@pytest.mark.parametrize("capturable", [True, False])
@pytest.mark.reported("mikel-brostrom/boxmot#851", "mikel-brostrom/boxmot#1817")
def test_any_batch_is_split_and_padded(fake_gpu, engine_path, exported, crops, capturable):
    fake_gpu.capturable, fake_gpu.driver.graph_launches = capturable, 0
    served, expected = Embedder(engine_path, threads=1), Embedder(exported("tensorrt"), "cpu").embed(crops)
    prepared = fake_gpu.batches.copy()
    assert set(prepared) == {1, 2, 4, 6}
    for count in 5, 1, 3, 6, 48, 3:
        np.testing.assert_allclose(served.embed(crops[:count]), expected[:count], atol=1e-5)
    assert served.device == "cuda:0" and fake_gpu.batches == prepared  # nothing is captured while it serves
    assert bool(fake_gpu.driver.graph_launches) == capturable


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
@pytest.mark.parametrize("protocol", ["CudaArray", "DLPackArray"])
def test_frames_on_the_gpu(engine_path, exported, protocol):
    from tests import fake_cuda

    on_gpu = getattr(fake_cuda, protocol)
    for served in Embedder(engine_path), Embedder(exported(), "cpu"):  # crops there, and downloads
        for frame in FRAME, FRAME[..., :3].copy(), FRAME[::-1, ::2, 2::-1], FRAME[..., 0]:
            assert (
                cosines(served.embed_boxes(on_gpu(frame), BOXES), served.embed_boxes(frame, BOXES)).mean()
                > 0.9995
            )
        rows = served.embed_boxes(on_gpu(FRAME), [BOXES[0], [500, 0, 600, 9]], color="rgb", on_error="nan")
        assert (
            rows[0] @ served.embed_boxes(FRAME, BOXES[0], color="rgb")[0] > 0.999 and np.isnan(rows[1]).all()
        )
        assert served.get_features([], on_gpu(FRAME)).shape == (0, 512)
        with pytest.raises(ImageError, match="box 0"):
            served.embed_boxes(on_gpu(FRAME), [500, 0, 600, 9])
        with pytest.raises(ImageError, match="uint8"):
            served.embed_boxes(on_gpu(FRAME / 255), BOXES)


@sdlau_only
@pytest.mark.reported("GeekAlexis/FastMOT#127")
def test_a_foreign_or_damaged_engine_says_how_to_rebuild(fake_gpu, engine_path):
    fake_gpu.__version__ = "11.1.0"
    with pytest.raises(RuntimeError, match=r"TensorRT 10\.3\.0, but .* 11\.1\.0.*vreid export"):
        Embedder(engine_path)
    fake_gpu.__version__, fake_gpu.driver.gpu_name = "10.3.0", b"Another"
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
def test_onnx_runtime_replays_graphs_for_any_batch(fake_gpu, exported, crops, target, monkeypatch):
    from tests import fake_cuda

    model = OnnxFile.read(exported(target))
    session = fake_cuda.CudaSession(model.open(1), fake_gpu.driver)
    monkeypatch.setattr(onnx_cuda, "open_session", session.open)
    backend = onnx_cuda.OnnxCudaBackend(model, 0, 1)
    runs_to_capture = session.runs
    pixels = prepare_batch(crops * 2, backend.info)
    expected = Embedder(exported(target), "cpu").embed(crops * 2)
    for start, count in enumerate((4, 3, 70, 1)):
        rows = slice(start, start + count)
        np.testing.assert_allclose(backend.run(pixels[rows]), expected[rows], atol=1e-5)
    assert session.runs == runs_to_capture


def test_work_that_reads_the_host_is_never_replayed(fake_gpu):
    device = driver.get_device(0)
    with device.current(), closing(driver.Resources(device)) as resources:
        stream, memory, host = resources.stream(), resources.memory(8), resources.pinned((8,), np.uint8)
        assert resources.graph(stream, lambda: driver.call("cuMemsetD8Async", memory, 0, 8, stream))
        upload = "cuMemcpyHtoDAsync", memory, host.ctypes.data, 8, stream
        assert resources.graph(stream, lambda: driver.call(*upload)) is None


def test_a_detector_does_not_fall_back_to_the_cpu_in_silence(fake_gpu, tmp_path):
    file = street_detector(tmp_path / "d.onnx")
    with pytest.raises(RuntimeError, match="cuda:0 is not usable"):
        Detector(file, "cuda")
    with pytest.warns(UserWarning, match="using the CPU"):
        assert len(Detector(file)(street({1: 10})[0])) == 1


def test_a_gpu_that_onnx_runtime_cannot_start_is_never_silent(fake_gpu, capsys):
    with pytest.raises(RuntimeError, match="cuda:0 is not usable"):
        Embedder(device="cuda")
    with pytest.warns(UserWarning, match="using the CPU") as warned:
        assert Embedder().device == "cpu"
    assert warned[0].filename == __file__
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "PROBLEM" in report and "compile for Fake GPU (sm_87)" in report
