"""Each graph here stands for a maker's export, and reports a car only if it is fed as that maker feeds it."""

from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from vreid_infer import Detector

SIDE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
BOX = np.array([40, 16, 104, 48])  # in a frame of 128 by 64
RED = np.array([200, 90, 30])
FRAME = np.zeros((64, 128, 3), np.uint8)
FRAME[16:48, 40:104] = RED[::-1]
STANDARDISED = (RED / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
COCO_NAMES = {"names": str({n: {2: "car", 7: "truck"}.get(n, f"thing {n}") for n in range(80)})}

# Where the box lies in the input.
IN_CORNER = BOX / 2
IN_MIDDLE = IN_CORNER + np.array([0, 16, 0, 16])
STRETCHED = BOX / (2, 1, 2, 1)


def centred(corners):
    return np.array([*(corners[:2] + corners[2:]) / 2, *(corners[2:] - corners[:2])])


def scores(count, own, value=0.8, others=0.0):
    return np.where(np.arange(count) == own, value, others)


def table(count, first, blank):
    return np.array([first, *[blank] * (count - 1)], float)


def yolo_rows(count, box, objectness, own):
    """A car in the first row, and nothing in the others, which lie across the picture."""
    return table(
        count, [*box, *objectness, *scores(80, own)], [60, 60, 8, 8, *np.zeros(len(objectness) + 80)]
    )


def raw_yolox(own):
    rows = np.zeros((CELLS, 85))
    centre, size = np.split(centred(IN_CORNER), 2)
    rows[64 + 4 + 1] = [*(centre / 16 - 1), *np.log(size / 16), 1, *scores(80, own)]
    return rows


def logits(count, own):
    return table(5, scores(count, own, np.log(4), -30), np.full(count, -30))


def softmax_logits(own):
    return np.column_stack([logits(91, own), np.zeros(5)])


class Maker(NamedTuple):
    outputs: object  # for a class's number
    box: np.ndarray
    pixel: np.ndarray
    car: int = 2
    metadata: object = None
    side_input: object = None


FRACTIONS = table(5, centred(STRETCHED) / SIDE, [0.5, 0.5, 0.1, 0.1])
MAKERS = {
    "YOLOX": Maker(lambda own: {"output": raw_yolox(own)}, IN_CORNER, RED[::-1]),
    "YOLOX, decoded": Maker(
        lambda own: {"output": yolo_rows(CELLS, centred(IN_CORNER), [1], own)}, IN_CORNER, RED[::-1]
    ),
    "YOLOv5": Maker(
        lambda own: {"output0": yolo_rows(3 * CELLS, centred(IN_MIDDLE), [1], own)}, IN_MIDDLE, RED / 255
    ),
    "Ultralytics": Maker(
        lambda own: {"output0": yolo_rows(CELLS, centred(IN_MIDDLE), [], own).T}, IN_MIDDLE, RED / 255
    ),
    "Ultralytics with NMS": Maker(
        lambda own: {"output0": table(300, [*IN_MIDDLE, 0.8, own], np.zeros(6))},
        IN_MIDDLE,
        RED / 255,
        metadata=COCO_NAMES,
    ),
    "Ultralytics RT-DETR": Maker(
        lambda own: {"output0": np.column_stack([FRACTIONS, scores(5, 0), np.full(5, own)])},
        STRETCHED,
        RED / 255,
        metadata=COCO_NAMES | {"head": "RTDETRDecoder"},
    ),
    "Ultralytics RT-DETR, earlier": Maker(
        lambda own: {"output0": np.hstack([FRACTIONS, table(5, scores(80, own), np.zeros(80))])},
        STRETCHED,
        RED / 255,
    ),
    "DETR": Maker(
        lambda own: {"logits": softmax_logits(own), "pred_boxes": FRACTIONS},
        STRETCHED,
        STANDARDISED,
        car=3,
        side_input=("pixel_mask", [1, 64, 64]),
    ),
    "Deformable DETR": Maker(
        lambda own: {"logits": logits(91, own), "pred_boxes": FRACTIONS}, STRETCHED, STANDARDISED, car=3
    ),
    "RT-DETR from transformers": Maker(
        lambda own: {"logits": logits(80, own), "pred_boxes": FRACTIONS}, STRETCHED, RED / 255
    ),
    "RF-DETR": Maker(
        lambda own: {"dets": FRACTIONS, "labels": logits(91, own)}, STRETCHED, STANDARDISED, car=3
    ),
    "RT-DETR": Maker(
        lambda own: {"labels": np.full(5, own), "boxes": table(5, STRETCHED, BOX), "scores": scores(5, 0)},
        STRETCHED,
        RED / 255,
        side_input=("orig_target_sizes", [1, 2]),
    ),
}


def write(path, maker, own, input_shape=(1, 3, SIDE, SIDE)):
    """Unless two corners of the box have the right values, it reports the class 1, which is no vehicle."""
    left, top, right, bottom = maker.box.astype(int)
    places = [[0, c, y, x] for y, x in ((top + 1, left + 1), (bottom - 2, right - 2)) for c in range(3)]
    constants = {"places": np.array(places), "expected": np.tile(maker.pixel, 2), "tolerance": np.array(0.02)}
    nodes = [
        helper.make_node("GatherND", ["images", "places"], ["seen"]),
        helper.make_node("Sub", ["seen", "expected"], ["errors"]),
        helper.make_node("ReduceL1", ["errors"], ["error"]),
        helper.make_node("Less", ["error", "tolerance"], ["is_fed_well"]),
    ]
    for name, found in maker.outputs(own).items():
        constants |= {f"{name}.found": found[None], f"{name}.missed": maker.outputs(1)[name][None]}
        nodes.append(helper.make_node("Where", ["is_fed_well", f"{name}.found", f"{name}.missed"], [name]))
    inputs = [helper.make_tensor_value_info("images", TensorProto.FLOAT, input_shape)]
    if maker.side_input:
        inputs.append(
            helper.make_tensor_value_info(maker.side_input[0], TensorProto.INT64, maker.side_input[1])
        )
    graph = helper.make_graph(
        nodes,
        "detector",
        inputs,
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in maker.outputs(own)],
        [
            numpy_helper.from_array(value.astype(np.int64 if name == "places" else np.float32), name)
            for name, value in constants.items()
        ],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, maker.metadata or {})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("name", MAKERS)
def test_each_layout_is_fed_and_read_as_its_maker_does(name, tmp_path):
    maker = MAKERS[name]
    detect = Detector(write(tmp_path / "car.onnx", maker, maker.car), "cpu")
    np.testing.assert_allclose(detect(FRAME), [[*BOX, 0.8]], atol=0.01)
    np.testing.assert_allclose(detect(FRAME[:, :, ::-1], color="rgb"), [[*BOX, 0.8]], atol=0.01)
    assert detect(FRAME[:, :, ::-1]).shape == detect(FRAME, min_score=0.9).shape == (0, 5)

    other = write(tmp_path / "other.onnx", maker, 20)
    assert not len(Detector(other, "cpu")(FRAME)) and len(Detector(other, "cpu", classes=[20])(FRAME)) == 1


def test_a_size_that_the_graph_leaves_open_is_the_noted_one(tmp_path):
    maker = MAKERS["Ultralytics"]._replace(metadata={"imgsz": "[64, 64]"})
    assert len(Detector(write(tmp_path / "d.onnx", maker, 2, ("n", 3, "h", "w")), "cpu")(FRAME)) == 1


def with_constant_objectness(own):
    rows = yolo_rows(CELLS, centred(IN_CORNER), [1], own)
    rows[:, 4] = 1
    return {"outputs": rows}


@pytest.mark.parametrize(
    "change",
    [
        {"outputs": with_constant_objectness},  # YOLOv6
        {"outputs": lambda own: {"logits": logits(7, own), "pred_boxes": FRACTIONS}},  # any of three DETRs
        {"outputs": lambda own: {"vectors": np.ones(512)}},
        {"outputs": lambda own: {"rows": np.zeros((100, 6))}},
        {"metadata": {"task": "obb"}},
        {"side_input": ("scale_factor", [1, 2])},
    ],
)
def test_a_layout_that_cannot_be_told_is_refused(change, tmp_path):
    with pytest.raises(ValueError, match=r"expected a YOLOX.*pass a function"):
        Detector(write(tmp_path / "d.onnx", MAKERS["Ultralytics"]._replace(**change), 2), "cpu")


def test_classes_go_by_their_names_or_must_be_given(tmp_path):
    def detector(names, **options):
        maker = MAKERS["Ultralytics with NMS"]._replace(metadata={"names": str(dict(enumerate(names)))})
        return Detector(write(tmp_path / "d.onnx", maker, 0), "cpu", **options)

    assert len(detector(["Pickup-Trucks", "person"])(FRAME)) == 1
    assert len(detector(["carrot", "person", "bus"])(FRAME)) == 0
    assert len(detector(["Pkw", "Mensch"], classes=["pkw"])(FRAME)) == 1
    with pytest.raises(ValueError, match=r"\(Pkw, Mensch\) are vehicles.*--classes"):
        detector(["Pkw", "Mensch"])
    with pytest.raises(ValueError, match="got 'Lkw'"):
        detector(["Pkw", "Mensch"], classes=["Lkw"])


def test_files_that_are_no_detector(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such detector"):
        Detector(tmp_path / "d.onnx")
    (tmp_path / "d.onnx").write_bytes(b"PK a checkpoint")
    with pytest.raises(ValueError, match="cannot be loaded"):
        Detector(tmp_path / "d.onnx", "cpu")


def test_yolox_nano_finds_both_cars_in_a_real_photo(real_data):
    found = Detector(real_data / "detectors/yolox_nano.onnx")(real_data / "traffic/udacity-carnd/test1.jpg")
    np.testing.assert_allclose(found[:, :4], [[1051, 404, 1272, 507], [815, 410, 942, 493]], atol=6)
