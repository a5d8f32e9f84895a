"""What a GPU backend takes and gives. Each test runs on the stand-ins, and on every backend of a real GPU."""

import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.helpers import cosines, from_nv12, street, to_nv12
from vreid_infer import NV12, Embedder, ImageError, _native
from vreid_infer.backends import gpu_jpeg, pipeline
from vreid_infer.backends.cuda import slot
from vreid_infer.pixels.boxes import crop_boxes

pytestmark = pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
FRAME, VEHICLES = street({1: 10, 2: 140, 3: 280})
OTHER_FRAME = street({4: 40, 5: 250})[0][::-1, :340].copy()
BOXES = [[7 * n - 5, n, 90 + 7 * n, 70 + 3 * n] for n in range(40)]
OUTSIDE = [500, 0, 600, 9]


def assert_same(found, expected):
    assert found.shape == expected.shape and cosines(found, expected).min() > 0.998


def test_a_frame_on_the_gpu_gives_the_hosts_vectors(served, on_cpu, gpu):
    with_alpha = np.dstack([FRAME, FRAME[..., 0]])
    for embedder in served, on_cpu:  # which downloads it
        for frame in FRAME, with_alpha, with_alpha[::-1, :, 2::-1]:
            assert_same(embedder.embed_boxes(gpu.put(frame), BOXES), on_cpu.embed_boxes(frame, BOXES))
        rows = embedder.embed_boxes(gpu.put(FRAME), [OUTSIDE, BOXES[0]], color="rgb", on_error="nan")
        assert np.isnan(rows[0]).all()
        assert_same(rows[1:], on_cpu.embed_boxes(FRAME, BOXES[0], color="rgb"))
        assert embedder.get_features([], gpu.put(FRAME)).shape == (0, 512)
        with pytest.raises(ImageError, match="box 1"):
            embedder.embed_boxes(gpu.put(FRAME), [BOXES[0], OUTSIDE])
        with pytest.raises(ImageError, match="uint8"):
            embedder.embed_boxes(gpu.put(FRAME / 255), BOXES)


def test_the_host_resizes_nothing(served, on_cpu, crops, monkeypatch):
    frames = FRAME, FRAME[::-1, ::-1], FRAME[..., 0], np.asfortranarray(FRAME)
    expected = [on_cpu.embed_boxes(frame, BOXES) for frame in frames]
    expected_of_files = on_cpu.embed(crops)
    monkeypatch.delattr(_native, "prepare")
    for frame, vectors in zip(frames, expected, strict=True):
        assert_same(served.embed_boxes(frame, BOXES), vectors)
    assert_same(served.embed(crops), expected_of_files)


def test_crops_that_overflow_the_staging_buffer(model, on_cpu, monkeypatch):
    monkeypatch.setattr(slot, "STAGING_BYTES", 1)
    served = Embedder(model, "cuda")
    frame = FRAME.repeat(4, 0).repeat(4, 1)
    boxes = [*BOXES[:20], [0, 0, 1600, 480], *BOXES[20:]]
    assert_same(served.embed_boxes(frame, boxes), on_cpu.embed_boxes(frame, boxes))
    assert_same(served.embed_boxes(frame, boxes, on_gpu=True).numpy(), on_cpu.embed_boxes(frame, boxes))


def test_nv12(served, on_cpu, gpu):
    planes = to_nv12(FRAME)
    colours = dict(matrix="bt709", range="limited")
    expected = on_cpu.embed_boxes(from_nv12(planes, **colours), BOXES, color="rgb")
    for embedder in served, on_cpu:
        for frame in (
            NV12(planes, **colours),
            NV12(gpu.put(planes), **colours),
            NV12(gpu.put(planes[:120, :, None]), gpu.put(planes[120:].reshape(60, 200, 2)), **colours),
        ):
            assert_same(embedder.get_features(BOXES, frame), expected)
        assert_same(embedder.embed(frame), on_cpu.embed(from_nv12(planes, **colours), color="rgb"))
        for bare in planes, planes[:, :, None]:
            with pytest.raises(ImageError, match=r"NV12\(frame"):
                embedder.embed_boxes(gpu.put(bare), BOXES)


def test_images_on_the_gpu(served, on_cpu, gpu, crops):
    images = crop_boxes(FRAME, VEHICLES)
    expected = on_cpu.embed(images)

    def from_one_buffer():
        buffer = gpu.put(images[0])
        for image in images:
            gpu.overwrite(buffer, image)
            yield buffer

    for embedder in served, on_cpu:
        assert_same(embedder.embed(gpu.put(images[0])), expected[:1])
        assert_same(embedder.embed(gpu.put(np.stack(images))), expected)
        assert_same(embedder.embed(from_one_buffer()), expected)
        rows = embedder.embed(
            [gpu.put(images[0]), gpu.put(images[1] / 2), images[2], crops[0]], on_error="nan"
        )
        assert np.isnan(rows[1]).all()
        assert_same(rows[[0, 2, 3]], on_cpu.embed([images[0], images[2], crops[0]]))


def test_several_cameras_in_one_batch(served, on_cpu, gpu):
    nv12 = NV12(to_nv12(FRAME), matrix="bt601", range="full")
    frames, boxes = [FRAME, OTHER_FRAME, FRAME, nv12], [BOXES[:3], BOXES[:20], [], VEHICLES]
    for embedder in served, on_cpu:
        found = embedder.embed_frames([FRAME, gpu.put(OTHER_FRAME), gpu.put(FRAME), nv12], boxes)
        assert [len(rows) for rows in found] == [3, 20, 0, 3]
        assert_same(np.vstack(found), np.vstack(list(map(on_cpu.embed_boxes, frames, boxes))))
        with pytest.raises(ImageError, match="frame 1, box 0"):
            embedder.embed_frames(frames[:2], [BOXES, [OUTSIDE]])
        rows = embedder.embed_frames(frames[:2], [BOXES[:2], [OUTSIDE, BOXES[0]]], on_error="nan")
        assert np.isnan(np.vstack(rows)).any(1).tolist() == [False, False, True, False]


def test_vectors_that_stay_on_the_gpu(served, on_cpu, gpu, crops):
    frame = gpu.put(FRAME)
    first = served.embed_boxes(frame, [*BOXES, OUTSIDE], on_error="nan", on_gpu=True)
    gpu.overwrite(frame, 0 * FRAME)  # as a decoder does, as soon as the call returns
    later = served.embed_frames([OTHER_FRAME, FRAME], [BOXES[:2], VEHICLES], on_gpu=True)
    of_files = served.embed(crops * 2, on_gpu=True)
    assert np.isnan(gpu.take(first)[-1]).all()
    assert_same(gpu.take(first)[:-1], on_cpu.embed_boxes(FRAME, BOXES))
    assert_same(gpu.take(later[1]), on_cpu.embed_boxes(FRAME, VEHICLES))
    assert_same(of_files.numpy(), on_cpu.embed(crops * 2))
    assert gpu.take(served.embed([], on_gpu=True)).shape == (0, 512)
    assert served.embed_boxes(FRAME, [], on_gpu=True).numpy().shape == (0, 512)
    with pytest.raises(ImageError, match="image 70"):
        served.embed([*(crops * 2)[:70], b"no image"], on_gpu=True)
    with pytest.raises(ValueError, match="on the CPU"):
        on_cpu.embed(crops, on_gpu=True)


def test_a_consumer_keeps_the_vectors_memory(served):
    vectors = served.embed_boxes(FRAME, VEHICLES, on_gpu=True)
    lease, capsule = weakref.ref(vectors._lease), vectors.__dlpack__()
    del vectors
    gc.collect()
    assert lease()
    del capsule
    assert not lease()


@pytest.mark.parametrize("merge_wait", [None, 0.002])
def test_threads_with_all_kinds_of_input(model, on_cpu, gpu, crops, merge_wait):
    served = Embedder(model, "cuda", merge_wait=merge_wait)
    of_boxes, of_files = on_cpu.embed_boxes(FRAME, BOXES), on_cpu.embed(crops)

    def call(n):
        assert_same(served.embed(crops[n : 2 * n + 1]), of_files[n : 2 * n + 1])
        assert_same(served.embed_boxes(FRAME, BOXES[n : n + 3]), of_boxes[n : n + 3])
        assert_same(served.embed_boxes(FRAME, BOXES[n], on_gpu=True).numpy(), of_boxes[n : n + 1])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(20)))


def test_a_long_run_of_jpeg_files_is_decoded_on_the_gpu(served, on_cpu, crops, monkeypatch):
    if not gpu_jpeg._decoder(0):
        pytest.skip("needs nvImageCodec")
    whole = crops[0].read_bytes()
    turned, tags = io.BytesIO(), Image.Exif()
    tags[0x0112] = 6
    Image.open(crops[0]).save(turned, "JPEG", exif=tags)
    files = [whole[: len(whole) // 2], turned.getvalue(), whole, *crops[:10]]
    expected = on_cpu.embed(files, on_error="nan")
    decoded = []
    decode = gpu_jpeg._Decoder.decode
    monkeypatch.setattr(
        gpu_jpeg._Decoder, "decode", lambda *given: decoded.append(decode(*given)) or decoded[-1]
    )

    served.embed(files[1:])
    assert not decoded
    monkeypatch.setattr(pipeline, "LONG_RUN", len(files))
    rows = served.embed(files, on_error="nan")
    assert [list(places) for places in decoded] == [list(range(2, len(files)))]
    assert np.isnan(rows[0]).all()
    assert_same(rows[1:], expected[1:])
