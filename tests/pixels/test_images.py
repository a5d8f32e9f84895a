import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.helpers import blocky_image
from vreid_infer import ImageError
from vreid_infer.pixels.folders import find_images
from vreid_infer.pixels.images import load
from vreid_infer.reports.drawing import draw_vehicle

BGR = draw_vehicle(3)
RGB = Image.fromarray(BGR[..., ::-1])
GREY = np.asarray(RGB.convert("L"))


def encoded(image, form, **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["car.png", "CAR.JPG", "xe ô tô 车.webp", "car.bmp", "car.TIFF"])
@pytest.mark.reported("KaiyangZhou/deep-person-reid#434", "JDAI-CV/fast-reid#209")
def test_every_form_of_a_picture_gives_one_vector(embedder, tmp_path, name):
    path = tmp_path / name
    RGB.save(path)
    array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    with Image.open(path) as opened:
        rows = [
            embedder.embed(form) for form in (path, str(path), path.read_bytes(), opened, array, array[None])
        ]
    rows.append(embedder.embed(array[..., ::-1], color="rgb"))
    rows.append(embedder.embed_boxes(array, [[0, 0, *RGB.size]]))
    rows.append(embedder.embed_boxes(path, [[-5, -5, 9999, 9999]]))
    np.testing.assert_allclose(np.vstack(rows), np.repeat(rows[0], len(rows), 0), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("data", "expected", "tolerance"),
    [
        (encoded(RGB.convert("RGBA"), "PNG"), RGB, 0),
        (encoded(RGB.convert("L"), "PNG"), GREY[..., None], 0),
        (encoded(RGB.convert("LA"), "PNG"), GREY[..., None], 0),
        (encoded(RGB.quantize(), "PNG", transparency=bytes(range(256))), RGB, 2),
        (encoded(RGB.quantize(), "GIF"), RGB, 2),
        (encoded(RGB.convert("CMYK"), "JPEG", quality=95), RGB, 3),
        (cv2.imencode(".png", BGR.astype(np.uint16) * 257)[1].tobytes(), RGB, 0),
        *[
            (cv2.imencode(x, GREY.astype(np.uint16) * 257)[1].tobytes(), GREY[..., None], 0)
            for x in (".png", ".pgm", ".tif")
        ],
    ],
    ids=range(10),
)
@pytest.mark.reported("pavancm/CONTRIQUE#19", "juglab/featureforest#7")
def test_ordinary_files(data, expected, tolerance):
    assert np.abs(load(data).astype(int) - np.asarray(expected)).mean() <= tolerance


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied_once(form):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(RGB.transpose(Image.Transpose.ROTATE_90), form, exif=exif)
    opened = Image.open(io.BytesIO(data))
    for source in data, opened, opened:
        assert np.abs(load(source).astype(int) - np.asarray(RGB)).mean() < 6


def png_claiming(side):
    data = bytearray(encoded(RGB, "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "0 bytes"),
        (b"not a picture", "expected one of JPEG"),
        (encoded(RGB, "JPEG")[:2000], "truncated"),
        (encoded(RGB, "PNG")[:2000], "truncated"),
        (png_claiming(9000), "80,000,000"),
        (png_claiming(60000), "80,000,000"),
        (encoded(RGB.convert("F"), "TIFF"), "floats"),
        (None, "No such file"),
    ],
    ids=range(8),
)
def test_bad_files_are_named(embedder, tmp_path, data, cause):
    path = tmp_path / "bad.jpg"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(ImageError, match=f"image 1: .*bad.jpg: .*{cause}"):
        embedder.embed([BGR, path])


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(ImageError, match="512 MiB"):
        load(tmp_path / "huge.jpg")


def test_finding_images(tmp_path):
    for name in "b/2.JPG", "a/1.png", "a/._1.png", ".cache/3.png", "a/notes.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "a/1.png", tmp_path / "b/2.JPG"]


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}]
)
def test_both_jpeg_decoders_give_the_same_pixels(options):
    rng = np.random.default_rng(0)
    for shape in (1, 1), (3, 50), (77, 131):
        Image.fromarray(blocky_image(rng, *shape)).save(buffer := io.BytesIO(), "JPEG", **options)
        whole = buffer.getvalue()
        for content in whole, whole[:-2] + b"padding that cameras leave" + whole[-2:]:
            np.testing.assert_array_equal(load(content), Image.open(io.BytesIO(content)))
    with pytest.raises(ImageError, match="truncated"):
        load(whole[:-300])
