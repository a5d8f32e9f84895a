"""Pictures as cameras and phones write them."""

import base64
import io
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.pixels.test_images import BGR, GREY, RGB, encoded
from vreid_infer import ImageError
from vreid_infer.pixels.images import load

JPEG = encoded(RGB, "JPEG")
# 32 by 16, red on the left and blue on the right.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA"
    "ACJpbG9jAAAAAERAAAEAAQAAAAABoAABAAAAAAAAADYAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRt"
    "AAAAAAABAAAA/GlwcnAAAADcaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMA"
    "AAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAADAIRiAAEABkQBwXPBiQAAABNjb2xybmNs"
    "eAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAIAAAAAEAAAAQAAAAAf///+AAAAAC////0AAAAAIAAAAQcGl4"
    "aQAAAAADCAgIAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAPm1kYXQAAAAyKAGvGSFyUkDvXaW//4jK/5iBf67ZO//cGuvrVC/4"
    "agVK2rXyot9mgKt2Z/Qopu1urYA="
)


def segment(marker, content):
    return JPEG[:2] + marker + (len(content) + 2).to_bytes(2, "big") + content + JPEG[2:]


@pytest.mark.parametrize(
    "content",
    [
        JPEG[:-2],
        JPEG[:-2] + bytes(5000),
        JPEG + bytes(5000),
        JPEG + b"2026-05-01 north",
        JPEG[:-2] + b"\x12" * 40 + JPEG[-2:],
        segment(b"\xff\xe1", b"Exif\0\0not as it should be"),
        segment(b"\xff\xe2", b"ICC_PROFILE\0"),
        segment(b"\xff\xe0", b"JFIF\0"),
    ],
    ids=range(8),
)
def test_a_jpeg_whose_pixels_are_all_there(content):
    assert np.array_equal(load(content), load(JPEG))


@pytest.mark.parametrize("padding", [b"", bytes(5000)])
@pytest.mark.parametrize("missing", [60, 900])
def test_a_jpeg_that_lacks_pixels_is_refused(missing, padding):
    with pytest.raises(ImageError):
        load(JPEG[:-missing] + padding)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(form, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = encoded(RGB, form, exif=exif)
    assert np.array_equal(load(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pnm"])
@pytest.mark.parametrize("picture", [GREY, BGR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("gain", "offset"), [(1, 0), (4, 0), (16, 0), (64, 0), (256, 0), (3, 7400), (6, 29300)]
)
def test_16_bit_files_keep_their_contrast(suffix, picture, gain, offset):
    samples = picture.astype(np.uint16) * gain + offset
    samples[0, 0] = 65535  # a hot pixel
    found = load(cv2.imencode(suffix, samples)[1].tobytes())[1:]
    expected = load(picture if picture.ndim == 2 else picture[..., ::-1])[1:]
    if offset:
        assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99 and np.ptp(found) == 255
    else:
        assert np.array_equal(found, expected)


def test_heic():
    pytest.importorskip("pi_heif")
    pixels = load(HEIC)
    assert pixels.shape == (16, 32, 3) and pixels[8, [4, 28]].argmax(1).tolist() == [0, 2]


def test_no_picture_in_a_folder_goes_unmentioned(vreid, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    files = {
        "a.jpg": JPEG,
        "snapshot": JPEG,
        "b.jpg_large": JPEG,
        "c.HEIC": HEIC,
        "d.jxl": b"\xff\x0a",
        "e.md": b"#",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    out, err = vreid("index", ".", "-o", "g")
    assert out.startswith("3 added, 0 replaced, 0 unchanged, 2 unreadable")
    assert "c.HEIC: is HEIC" in err and "pip install '.[heic]'" in err and "d.jxl" in err
