"""Drawn crops and videos, with a detector for those videos alone, on which the docs' examples run."""

import os
import time
from pathlib import Path

import av
import numpy as np
import onnx
from PIL import Image

from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.reports.street import FRAMES_A_SECOND, HEIGHT, ROAD, WIDTH, Camera, frames_of
from vreid_infer.support.arrays import Pixels
from vreid_infer.support.files import atomic_folder

# The drawings whose number divides by four are grey, and too much alike for a first example.
VEHICLES = [vehicle for vehicle in range(64) if vehicle % 4]
HEADINGS = 35, 40, 50  # of each vehicle, one for each camera
TURN = 0, 30, 60, 90  # the headings along a track
PASSING = 27  # vehicles in each video
PASSING_BOTH = 16
PHOTO_FRAME = 24
NOTE = "README.txt"
NOTE_TEXT = f"""Drawn by `vreid samples`, for the examples in the docs of vreid-infer.

crops/          {len(VEHICLES)} vehicles, a folder for each, from {len(HEADINGS)} cameras
tracks/         the same vehicles as they turn a corner, a folder for each track
query.jpg       vehicle 07 once more
stranger.jpg    a vehicle that is nowhere else
north.mp4       {PASSING} vehicles that pass one camera
south.mp4       {PASSING} that pass another, of which {PASSING_BOTH} came from the first
street.png      a frame of north.mp4
detector.onnx   finds what is not road in these videos. It is of no use on any other.
"""

# Each lane is cut into runs of columns that hold anything but road. A run's box is how far its cells reach
# along four ramps, one for each edge. The output is that of an Ultralytics model with NMS.
CELL = 4  # pixels
LANES = 2
RUNS = 3  # in one lane, at most
DETECTOR_GRAPH = f"""
    <ir_version: 8, opset_import: ["" : 17]>
    drawn_street (float[1, 3, {HEIGHT}, {WIDTH}] images) => (float[1, {LANES * RUNS}, 6] output0) {{
        change = Sub(images, road)
        distance = Abs(change)
        by_pixel = ReduceMax<axes = [1]>(distance)
        by_cell = MaxPool<kernel_shape = [{CELL}, {CELL}], strides = [{CELL}, {CELL}]>(by_pixel)
        differs = Greater(by_cell, noise)
        mask = Cast<to = 1>(differs)
        cells = Reshape(mask, lanes_shape)
        columns = ReduceMax<axes = [3]>(cells)
        steps = MatMul(columns, differencing)
        starts = Relu(steps)
        run_of_column = CumSum(starts, last_axis)
        is_in_run = Equal(run_of_column, run_numbers)
        in_run = Cast<to = 1>(is_in_run)
        by_run = Mul(cells, in_run)
        ramped = Mul(by_run, ramps)
        reach = ReduceMax<axes = [3, 4], keepdims = 0>(ramped)
        signed = Mul(reach, signs)
        rows = Add(signed, offsets)
        output0 = Reshape(rows, output_shape)
    }}"""


def write_samples(folder: Path) -> bool:
    """Write the samples into a new folder. False, with nothing written, if an earlier call made it."""
    note = folder / NOTE
    if note.is_file() and note.read_bytes() == NOTE_TEXT.encode():
        return False
    with atomic_folder(folder) as new:
        (new / NOTE).write_text(NOTE_TEXT)
        for vehicle in VEHICLES:
            for camera, heading in enumerate(HEADINGS, 1):
                _write_image(draw_vehicle(vehicle, heading), new / f"crops/{vehicle:02}/cam{camera}.jpg")
            for frame, heading in enumerate(TURN):
                _write_image(draw_vehicle(vehicle, heading), new / f"tracks/{vehicle:02}/{frame}.jpg")
        _write_image(draw_vehicle(7, 45), new / "query.jpg")
        _write_image(draw_vehicle(1001, 45), new / "stranger.jpg")
        _write_street(new)
        _write_detector(new / "detector.onnx")
    return True


def _write_image(bgr: Pixels, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(bgr[:, :, ::-1]).save(path, quality=95)


def _write_street(folder: Path) -> None:
    """Two videos of an hour ago. Their dates say when they end, as a recorder's do."""
    start = time.time() - 3600
    first_in_south = PASSING - PASSING_BOTH
    north = Camera("north", VEHICLES[:PASSING], heading=45, start=start)
    south = Camera("south", VEHICLES[first_in_south:][:PASSING], heading=55, start=start + 90)
    for camera in north, south:
        path = folder / f"{camera.name}.mp4"
        with av.open(str(path), "w") as video:
            stream = video.add_stream("mpeg4", FRAMES_A_SECOND, width=WIDTH, height=HEIGHT, bit_rate=10**6)
            for number, (frame, seconds) in enumerate(frames_of(camera)):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
                end = seconds
                if camera is north and number == PHOTO_FRAME:
                    _write_image(frame, folder / "street.png")
            video.mux(stream.encode())
        os.utime(path, (end, end))


def _write_detector(path: Path) -> None:
    lefts, tops = np.meshgrid(np.arange(0, WIDTH, CELL), np.arange(0, HEIGHT, CELL))
    score, kind = np.full(tops.shape, 0.9), np.zeros(tops.shape)
    ramps = np.stack([WIDTH - lefts, HEIGHT - tops, lefts + CELL, tops + CELL, score, kind])
    columns = WIDTH // CELL
    floats = {
        "road": np.array(ROAD / 255),
        "noise": np.array(0.1),
        "differencing": np.eye(columns) - np.eye(columns, k=1),
        "run_numbers": np.arange(1, RUNS + 1).reshape(RUNS, 1, 1, 1),
        "ramps": np.stack(np.split(ramps, LANES, axis=1))[:, None],
        "signs": np.array([-1, -1, 1, 1, 1, 1]),
        "offsets": np.array([WIDTH, HEIGHT, 0, 0, 0, 0]),
    }
    integers = {
        "lanes_shape": np.array([LANES, 1, 1, -1, columns]),
        "last_axis": np.array(-1),
        "output_shape": np.array([1, -1, 6]),
    }
    model = onnx.parser.parse_model(DETECTOR_GRAPH)
    for name, value in floats.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.float32), name))
    for name, value in integers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.helper.set_model_props(model, {"names": "{0: 'car'}"})
    onnx.save(model, path)
