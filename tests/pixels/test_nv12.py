"""A decoder's frames on the host, and several frames in one call. tests/backends has them on a GPU."""

import cv2
import numpy as np
import pytest

from tests.helpers import cosines, from_nv12, street, street_detector, to_nv12
from vreid_infer import NV12, Detector, ImageError
from vreid_infer.backends.frames import frame_pixels
from vreid_infer.pixels.nv12 import MATRICES

FRAME, BOXES = street({1: 11, 2: 250})
SD = dict(matrix="bt601", range="limited")


def as_rgb(frame):
    return frame_pixels(frame, "bgr").astype(int)


@pytest.mark.parametrize("levels", ["limited", "full"])
@pytest.mark.parametrize("matrix", MATRICES)
def test_each_matrix_and_range_follows_its_standard(matrix, levels):
    planes = np.random.default_rng(0).integers(0, 256, (90, 80), np.uint8)
    assert (
        np.abs(as_rgb(NV12(planes, matrix=matrix, range=levels)) - from_nv12(planes, matrix, levels)).max()
        <= 1
    )


def test_it_is_opencvs_conversion_whatever_the_padding():
    planes = to_nv12(FRAME)
    padded = np.pad(planes, ((0, 0), (0, 112)))[:, :400]
    apart = planes[:120].copy(), padded[120:].reshape(60, 200, 2)
    for frame in NV12(planes, **SD), NV12(padded, **SD), NV12(*apart, **SD):
        assert np.abs(as_rgb(frame) - cv2.cvtColor(planes, cv2.COLOR_YUV2RGB_NV12)).max() <= 1


def test_its_vectors_are_those_of_the_picture(embedder):
    found = embedder.embed_boxes(NV12(to_nv12(FRAME), **SD), BOXES)
    assert cosines(found, embedder.embed_boxes(FRAME, BOXES)).min() > 0.97


@pytest.mark.parametrize("size", [(1920, 1080), (1920, 1088), (1280, 720), (640, 480), (352, 288)])
def test_a_bare_nv12_frame_is_not_taken_for_grey(embedder, size):
    frame = cv2.resize(FRAME, size)
    with pytest.raises(ImageError, match=r"NV12\(frame"):
        embedder.embed_boxes(to_nv12(frame), BOXES)
    assert embedder.embed_boxes(frame[..., 0], BOXES).shape == (2, 512)


@pytest.mark.parametrize(
    ("planes", "cause"),
    [
        ((np.zeros((100, 80), np.uint8),), "even height"),
        ((np.zeros((90, 81), np.uint8),), "even height"),
        ((np.zeros((60, 80), np.uint8), np.zeros((30, 40), np.uint8)), "half as many rows"),
        ((np.zeros((90, 80), np.uint16),), "uint8"),
        ((np.zeros((90, 160), np.uint8)[:, ::2],), "adjacent bytes"),
        ((FRAME,), "adjacent bytes"),
        ((np.zeros(900, np.uint8),), "adjacent bytes"),
        ((np.zeros((90, 80), np.uint8)[:0],), "pixels"),
        ((b"bytes",), "got bytes"),
    ],
)
def test_what_is_no_nv12_is_refused(embedder, planes, cause):
    with pytest.raises(ImageError, match=cause):
        embedder.embed_boxes(NV12(*planes, **SD), BOXES)


def test_a_detector_takes_it_too(tmp_path):
    detector = Detector(street_detector(tmp_path / "d.onnx"), "cpu")
    np.testing.assert_allclose(detector(NV12(to_nv12(FRAME), **SD)), detector(FRAME), atol=2)


def test_the_colours_must_be_stated():
    with pytest.raises(TypeError, match="matrix"):
        NV12(to_nv12(FRAME))
    with pytest.raises(ValueError, match="'limited', 'full'"):
        NV12(to_nv12(FRAME), matrix="bt709", range="tv")


def test_frames_and_boxes_must_pair_up(embedder):
    assert embedder.embed_frames([], []) == []
    with pytest.raises(ValueError, match="each of 1 frames, got 2"):
        embedder.embed_frames([FRAME], BOXES)
    with pytest.raises(ImageError, match=r"frame 1: .*uint8"):
        embedder.embed_frames([FRAME, FRAME / 255], [BOXES, BOXES], on_error="nan")
