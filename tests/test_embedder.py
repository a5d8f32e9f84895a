import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from PIL import Image

from vreid_infer import Embedder, ImageError
from vreid_infer.backends import batch
from vreid_infer.models.named import SMALL
from vreid_infer.pixels.preprocess import prepare
from vreid_infer.reports.drawing import draw_vehicle

CARS = [draw_vehicle(n, 17 * n) for n in range(21)]
FRAME = np.random.default_rng(0).integers(0, 256, (60, 100, 3), np.uint8)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.reported("KaiyangZhou/deep-person-reid#585")
def test_unit_rows_that_do_not_depend_on_batch_mates(embedder):
    alone = np.vstack([embedder.embed(car) for car in CARS])
    assert (alone.shape, alone.dtype) == ((21, SMALL.dim), np.float32)
    assert_same(np.linalg.norm(alone, axis=1), 1)
    for count in 2, 3, 16, 21:
        assert_same(embedder.embed(CARS[:count]), alone[:count])
    assert_same(embedder.embed(reversed(CARS)), alone[::-1])
    assert_same(Embedder(device="cpu", threads=1).embed(CARS), alone)


def test_no_input_gives_no_rows(embedder):
    for nothing in [], iter(()), np.empty((0, 8, 8, 3), np.uint8), np.array([]):
        assert embedder.embed(nothing).shape == (0, SMALL.dim)
    for nothing in [], np.empty((0, 4)):
        assert (
            embedder.embed_boxes(FRAME, nothing).shape
            == embedder.get_features(nothing, FRAME).shape
            == (0, SMALL.dim)
        )


def test_many_threads(embedder):
    expected = embedder.embed(CARS)
    shared = Embedder(device="cpu", threads=2)
    with ThreadPoolExecutor(8) as pool:
        for start, rows in enumerate(pool.map(lambda n: shared.embed(CARS[n : n + 1 + n % 4]), range(18))):
            assert_same(rows, expected[start : start + 1 + start % 4])


def test_a_generator_may_reuse_its_buffer_or_close_its_image(embedder, vehicles):
    files = sorted(vehicles.glob("*/20.jpg"))

    def reusing():
        buffer = np.empty((50, 50, 3), np.uint8)
        for car in CARS:
            buffer[:] = car[:50, :50]
            yield buffer

    def closing():
        for file in files:
            image = Image.open(file)
            yield image
            image.close()

    assert_same(embedder.embed(reusing()), embedder.embed([car[:50, :50] for car in CARS]))
    assert_same(embedder.embed(closing()), embedder.embed(files))


def test_a_stream_reads_only_a_little_ahead(embedder):
    source = iter([FRAME] * 10_000)
    next(embedder.embed_stream(source))
    assert len(list(source)) > 9_900


@pytest.mark.parametrize(
    ("box", "rows", "columns"),
    [
        ([10, 5, 40, 30], (5, 30), (10, 40)),
        ([9.6, 5.4, 40.4, 29.5], (5, 30), (10, 40)),
        ([-20, -20, 40, 1e30], (0, 60), (0, 40)),
        ([10.1, 5, 10.2, 5], (5, 6), (10, 11)),
        ([0, 0, 0, 0], (0, 1), (0, 1)),
        ([99.9, 59.9, 120, 70], (59, 60), (99, 100)),
    ],
)
@pytest.mark.reported("mikel-brostrom/boxmot#1083")
def test_box_rules(embedder, box, rows, columns):
    assert_same(embedder.embed_boxes(FRAME, box), embedder.embed(FRAME[slice(*rows), slice(*columns)]))


@pytest.mark.parametrize(
    "box", [[100, 0, 120, 9], [-9, 0, 0, 9], [0, np.nan, 5, 5], [0, 0, np.inf, 5], [30, 20, 9, 9]]
)
@pytest.mark.reported("ultralytics/ultralytics#25135")
def test_bad_boxes(embedder, box):
    boxes = [[0, 0, 9, 9], [1, 1, 20, 20], box]
    with pytest.raises(ImageError, match="box 2"):
        embedder.embed_boxes(FRAME, boxes)
    rows = embedder.embed_boxes(FRAME, boxes, on_error="nan")
    assert np.isnan(rows[2]).all()
    assert_same(rows[:2], embedder.embed_boxes(FRAME, boxes[:2]))


def test_a_tracker_keeps_going_outside_the_frame(embedder):
    assert_same(embedder.get_features([[150, 10, 180, 30]], FRAME), embedder.embed(FRAME[10:30, 99:]))


def test_the_first_bad_image_is_reported(embedder):
    images = [*CARS[:17], b"junk", None, CARS[0]]
    with pytest.raises(ImageError, match="image 17"):
        embedder.embed(iter(images))
    assert np.isnan(embedder.embed(images, on_error="nan")).all(1).nonzero()[0].tolist() == [17, 18]


@pytest.mark.reported("JDAI-CV/fast-reid#465")
def test_bad_arguments(embedder):
    for call, cause in [
        (lambda: embedder.embed(FRAME / 255), "uint8"),
        (lambda: embedder.embed(FRAME.transpose(2, 0, 1)), "channels last"),
        (lambda: embedder.embed(FRAME[:0]), "100x0"),
        (lambda: embedder.embed(None), "NoneType"),
        (lambda: embedder.embed(FRAME, color="hsv"), "color"),
        (lambda: embedder.embed(FRAME, on_error="skip"), "on_error"),
        (lambda: embedder.embed_boxes(FRAME, np.zeros((2, 6))), r"\(N, 4\)"),
        (lambda: Embedder(device="tpu"), "device"),
        (lambda: Embedder(threads=0), "threads"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_missing_gpu_is_an_error():
    with pytest.raises(RuntimeError, match="cuda:99"):
        Embedder(device="cuda:99")


def edited_model(tmp_path, edit):
    model = onnx.load(SMALL.file)
    edit(model)
    onnx.save(model, tmp_path / "edited.onnx")
    return tmp_path / "edited.onnx"


@pytest.mark.reported("JDAI-CV/fast-reid#710")
def test_non_finite_output_is_an_error_even_when_bad_images_are_not(tmp_path):
    def poison(model):
        last = [tensor for tensor in model.graph.initializer if list(tensor.dims) == [SMALL.dim]][-1]
        last.raw_data = np.full(SMALL.dim, np.nan, np.float32).tobytes()

    with pytest.raises(RuntimeError, match="non-finite"):
        Embedder(edited_model(tmp_path, poison)).embed(FRAME, on_error="nan")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"size": 64}, "implies"),
        ({"size": "x"}, "damaged"),
        (None, "vreid import .*edited.onnx --from"),
    ],
)
def test_a_wrong_record_is_refused(tmp_path, change, cause):
    def edit(model):
        entry = model.metadata_props.pop()
        if change:
            model.metadata_props.add(key=entry.key, value=json.dumps(json.loads(entry.value) | change))

    with pytest.raises(ValueError, match=cause):
        Embedder(edited_model(tmp_path, edit))


@pytest.mark.parametrize("name", ["cut.onnx", "cut.safetensors", "model.pt"])
def test_damaged_and_foreign_models_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(SMALL.file.read_bytes()[:5000])
    with pytest.raises(ValueError, match=name):
        Embedder(tmp_path / name)


def test_serving_is_silent_and_loads_no_torch(tmp_path):
    code = (
        "import sys, numpy, vreid_infer, vreid_infer.cli;"
        "vreid_infer.Embedder().embed(numpy.zeros((9, 9, 3), 'uint8'));"
        "sys.exit(bool({'torch', 'cv2', 'onnx'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_large_images_are_prepared_side_by_side(embedder, crops, monkeypatch):
    expected, names = embedder.embed(crops[:3]), set()

    def watched(*given):
        names.add(threading.current_thread().name)
        prepare(*given)

    monkeypatch.setattr(batch, "WORTH_A_POOL_SECONDS", 0)
    monkeypatch.setattr(batch, "prepare", watched)
    np.testing.assert_array_equal(embedder.embed(crops[:3]), expected)
    assert len(names) > 1 and np.isnan(embedder.embed([*crops[:2], b"x"], on_error="nan")[:, 0]).tolist() == [
        0,
        0,
        1,
    ]


def test_an_error_leaves_no_lane_running(embedder):
    with pytest.raises(ImageError, match="image 1:") as held:  # its traceback keeps the call's frames alive
        embedder.embed([FRAME, b"junk", *[FRAME] * 200])
    assert held.value and not [thread for thread in threading.enumerate() if thread.name.startswith("vreid")]


def test_a_row_is_the_same_in_either_colour_order_and_beside_any_failures(embedder):
    rng = np.random.default_rng(0)
    expected = embedder.embed(CARS)
    for _ in range(12):
        chosen = rng.integers(0, len(CARS), rng.integers(1, 30))
        broken = rng.random(len(chosen)) < rng.choice([0, 0.3, 1])
        color = rng.choice(["bgr", "rgb"])
        images = [CARS[n] if color == "bgr" else CARS[n][..., ::-1].copy() for n in chosen]
        if rng.random() < 0.5:
            images = [np.dstack([image, image[..., 0]]) for image in images]  # alpha, which is dropped
        images = [b"junk" if bad else image for image, bad in zip(images, broken, strict=True)]
        found = embedder.embed(images if rng.random() < 0.5 else iter(images), color=color, on_error="nan")
        assert_same(found, np.where(broken[:, None], np.nan, expected[chosen]))


def test_boxes_scaled_to_1_are_refused(embedder):
    frame, boxes = draw_vehicle(1), [[0.1, 0.2, 0.5, 0.6], [-0.01, 0, 1.02, 1]]
    for call in (
        lambda: embedder.embed_boxes(frame, boxes, on_error="nan"),
        lambda: embedder.get_features(boxes, frame),
    ):
        with pytest.raises(ValueError, match="in pixels"):
            call()
    assert len(embedder.embed_boxes(frame, [*boxes, [0, 0, 50, 50]])) == 3


@pytest.mark.parametrize("boxes", [object(), [object()], [[1, 2, 3, 4], [1, 2]], "1,2,3,4"])
def test_what_is_no_boxes_gets_our_own_message(embedder, boxes):
    with pytest.raises(ValueError, match="expected boxes as rows of x1, y1, x2, y2"):
        embedder.embed_boxes(np.zeros((50, 50, 3), np.uint8), boxes)
