import gc
import tracemalloc
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from benchmarks.identity import idf1, read_mot
from vreid_infer import Gallery, Tracker, add_tracks, track_video
from vreid_infer.ingest.tracking import files
from vreid_infer.ingest.tracking import tracker as tracker_module
from vreid_infer.reports.drawing import draw_vehicle

CARS = {number: cv2.resize(draw_vehicle(number, 60), (60, 40)) for number in range(1, 6)}


class Road:
    """Draws cars at their left edges, each in its lane, and knows their boxes as a detector would."""

    def __init__(self, **options):
        self.tracker = Tracker(self.detect, "cpu", 1, **options)
        self.frame = np.empty((200, 640, 3), np.uint8)
        self.calls = 0
        self.tracks = []

    def detect(self, frame):
        self.calls += 1
        return self.found

    def show(self, time, lefts, lane=lambda car: car, score=0.9):
        self.frame[:] = 115
        self.found = []
        for car, left in lefts.items():
            left, top = round(left), 40 * lane(car) - 35
            if 0 <= left <= 580:
                self.frame[top : top + 40, left : left + 60] = CARS[car]
                self.found.append([left, top, left + 60, top + 40, score])
        seen = self.tracker.update(self.frame, time)
        self.tracks += seen.ended
        return seen

    def finish(self):
        return sorted(self.tracks + self.tracker.finish(), key=lambda track: (track.id, track.end))


def test_every_frame_gets_boxes_though_the_detector_sees_a_quarter():
    road = Road()
    for frame in range(100):
        seen = road.show(100 + frame / 25, {1: 5 * frame, 2: 500 - 3 * frame})
        if frame >= 12:
            assert seen.ids.tolist() == [1, 2]
            np.testing.assert_allclose(seen.xyxy[:, 0], [5 * frame, 500 - 3 * frame], atol=3)
    first, second = road.finish()
    assert road.calls == 28 and (first.start, first.end) == (100, 103.96)
    assert first.frames.tolist() == list(range(100))
    np.testing.assert_allclose(second.boxes[:, 0], 500 - 3 * np.arange(100))
    assert np.array_equal(first.crops[0], CARS[1][:, :, ::-1])  # although the frame's buffer was used again
    assert first.best_box[0] == 5 * first.best_frame > 0  # and not the view at the frame's edge


@pytest.mark.parametrize("speed", [100, 600, 1000])
def test_cars_that_move_more_than_their_length_between_detections(speed):
    road = Road()
    for frame in range(200):
        road.show(frame / 25, {1: speed * frame / 25, 2: speed * frame / 25 - 170}, lane=lambda car: 1)
    assert [len(np.unique(np.diff(track.boxes[:, 0]).round())) for track in road.finish()] == [1, 1]


def test_a_car_that_stopped_behind_something_is_known_again_and_another_is_not():
    for returning, expected in (1, [1]), (2, [1, 2]):
        road = Road()
        for frame in range(100):
            lefts = {1: 3 * frame} if frame < 40 else {returning: 3 * frame - 75} if frame > 70 else {}
            road.show(frame / 25, lefts, lane=lambda car: 1)
        assert [track.id for track in road.finish()] == expected


def test_weak_boxes_extend_a_track_but_make_none():
    road = Road()
    for frame in range(60):
        road.show(frame / 8, {1: 4 * frame}, score=0.9 if frame == 30 else 0.2)
    assert [(track.frames[0], track.frames[-1]) for track in road.finish()] == [(0, 59)]
    road = Road()
    for frame in range(60):
        road.show(frame / 8, {1: 4 * frame}, score=0.2)
    assert not road.finish()


@pytest.mark.parametrize("later", [-50, 50])
def test_a_clock_that_jumps_ends_the_tracks(later):
    road = Road()
    for time in 0, 0.2, 0.4, later, later + 0.2:
        road.show(time, {1: 10})
    assert [(track.start, track.end) for track in road.finish()] == [(0, 0.4), (later, later + 0.2)]


def test_a_parked_car_is_one_sighting_that_grows_in_flat_memory(embedder, monkeypatch):
    monkeypatch.setattr(tracker_module, "REPORT_EVERY_SECONDS", 50)
    road, gallery, held, frames = Road(), Gallery(), [], []
    tracemalloc.start()
    for second in range(620):
        seen = road.show(1000 + second, {1: 10, 2: 20 * (second % 40)})
        add_tracks(gallery, embedder, seen.ended, "gate")
        frames += [(track.frames[0], track.frames[-1]) for track in road.tracks if track.id == 1]
        road.tracks.clear()
        if second in (210, 610):
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    (parked,) = gallery.sightings("gate@1000.000#1")
    assert (parked.start, parked.end, parked.box, len(gallery)) == (1000, 1600, (10, 5, 70, 45), 16)
    assert [one.key for one in gallery.sightings() if one.is_still] == [parked.key]
    assert frames[:3] == [(0, 50), (51, 100), (101, 150)] and held[1] - held[0] < 50_000
    assert (embedder.embed(gallery.crops(parked.key)) @ gallery.vectors(parked.key).T).min() > 0.99


def test_what_a_detector_may_return():
    boxes = np.array([[10, 5, 70, 45.0]])
    for result in (
        boxes.tolist(),
        np.array([[10, 5, 70, 45, 0.9, 2]]),
        torch.tensor(boxes, requires_grad=True),
        SimpleNamespace(xyxy=boxes, confidence=None),
        SimpleNamespace(xyxy=torch.tensor(boxes), conf=torch.tensor([0.9])),
    ):
        tracker = Tracker(lambda frame, result=result: result)
        seen = [tracker.update(np.zeros((90, 90, 3), np.uint8), time) for time in (0, 1)]
        assert seen[1].xyxy.tolist() == boxes.tolist()
    for nothing in None, [], np.empty((0, 6)), SimpleNamespace(xyxy=boxes, conf=[0.01]), [[95, 0, 99, 9]]:
        tracker = Tracker(lambda frame, result=nothing: result)
        assert not any(len(tracker.update(np.zeros((90, 90, 3), np.uint8), time).ids) for time in (0, 1))


@pytest.mark.parametrize(
    "result",
    [[[0.1, 0.1, 0.5, 0.6]], [[40, 40, 20, 20]], [[1, 1, 9, 9, 87]], [[1, 1, 9, np.nan]], [1, 2, 3], "car"],
)
def test_boxes_in_another_form_are_refused(result):
    with pytest.raises(ValueError, match="expected"):
        Tracker(lambda frame: result).update(np.zeros((90, 90, 3), np.uint8))


def test_the_labelled_junction(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "ROWS_AT_ONCE", 1)
    tracker = Tracker(real_data / "detectors/yolox_nano.onnx")
    clips = []
    for labels in sorted(real_data.glob("junction/labelled-*.txt")):
        track_video(labels.with_suffix(".mp4"), tracker, tmp_path / "tracks.txt")
        found = read_mot(tmp_path / "tracks.txt")
        assert (np.diff(found[:, 0]) >= 0).all()
        clips.append((read_mot(labels), found))
    assert len(clips) == 2 and idf1(clips) >= 0.55
