"""Frames and images that Pillow and NumPy cannot hold: those in GPU memory, and NV12."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.sharing import GpuArray, Shared, on_gpu
from vreid_infer.pixels.crops import Crops, Picture
from vreid_infer.pixels.decoding import ImageError, check_size
from vreid_infer.pixels.images import NON_ARRAY_IMAGES, Color, ImageInput, colour_layout, load, rgb_view
from vreid_infer.pixels.nv12 import MATRICES, NV12, has_nv12_shape, has_one_channel, may_be_nv12
from vreid_infer.pixels.series import ImageOrError, ImageSeries, image_series
from vreid_infer.support.arrays import Pixels

Frame = ImageInput | GpuArray | NV12
HOST_IMAGES = np.ndarray, *NON_ARRAY_IMAGES


def open_frame(frame: Any, color: Color) -> Pixels | Picture:
    """A frame as (H, W, 3) RGB on the host; or, unread, as a `Picture` if it is on a GPU or in NV12."""
    if picture := _picture_of(frame, color):
        return picture
    if isinstance(frame, np.ndarray) and has_nv12_shape(frame.shape):
        raise may_be_nv12(frame.shape)
    return load(rgb_view(frame, color))


def frame_pixels(frame: Any, color: Color) -> Pixels:
    """Any frame as (H, W, 3) RGB on the host."""
    return host_pixels(open_frame(frame, color))


def host_pixels(image: ImageInput | Picture) -> Pixels:
    """`load`, for a `Picture` too."""
    return Crops.whole([on_host(image)]).read()[0] if isinstance(image, Picture) else load(image)


def any_series(images: Any, color: Color) -> ImageSeries:
    """`image_series`, for images that may also be on a GPU or in NV12. Those become `Picture`s."""
    if isinstance(images, NV12):
        images = [images]
    elif not isinstance(images, HOST_IMAGES) and (shared := on_gpu(images)):
        pictures = [_rgb_picture(image, color) for image in _images_in(shared)]
        return ImageSeries(pictures, len(pictures), arrays_persist=True)
    series = image_series(images, color)
    return series._replace(images=(_described(image, color) for image in series.images))


def on_host(picture: Picture) -> Picture:
    """The picture itself, or a copy of it if it is in GPU memory."""
    if picture.gpu is None:
        return picture
    rows, pixels, last = picture.strides
    with driver.get_device(picture.gpu).current():
        for stream in picture.streams:
            driver.call("cuStreamSynchronize", stream)
        if picture.chroma:
            luma = _download(picture.address, (picture.height, picture.width), (rows, 1))
            chroma = _download(picture.chroma, (picture.height // 2, picture.width), (last, 1))
            copied = picture._replace(address=luma.ctypes.data, chroma=chroma.ctypes.data)
            return copied._replace(owner=(luma, chroma), gpu=None, streams=())
        return Picture.of(
            _download(picture.address, (picture.height, picture.width, 3), (rows, pixels, last))
        )


def _described(image: Any, color: Color) -> ImageOrError:
    try:
        return _picture_of(image, color) or image
    except ImageError as error:
        return error


def _picture_of(image: Any, color: Color) -> Picture | None:
    if isinstance(image, HOST_IMAGES):
        return None
    if isinstance(image, NV12):
        return _nv12_picture(image)
    shared = on_gpu(image)
    return _rgb_picture(shared, color) if shared else None


def _images_in(array: Shared) -> list[Shared]:
    """The rows of an (N, H, W, C) array, or else the array itself."""
    if len(array.shape) != 4:
        return [array]
    count, *shape = array.shape
    step, *strides = array.strides
    return [
        array._replace(address=array.address + n * step, shape=shape, strides=strides) for n in range(count)
    ]


def _rgb_picture(array: Shared, color: Color) -> Picture:
    _require_uint8(array)
    if has_one_channel(array.shape):
        raise may_be_nv12(array.shape)
    (height, width, _), (rows, pixels, channels) = colour_layout(array.shape, array.strides)
    address = array.address
    if color == "bgr":  # start at the third channel, and step backwards
        address += 2 * channels
        channels = -channels
    return Picture(address, height, width, (rows, pixels, channels), array.owner, array.gpu, array.streams)


def _nv12_picture(frame: NV12) -> Picture:
    luma = _plane(frame.planes)
    if frame.chroma is None:
        luma, chroma = _stacked_planes(luma)
    else:
        chroma = _plane(frame.chroma)
    height, width = luma.shape
    check_size(width, height)
    if width % 2 or (2 * chroma.shape[0], chroma.shape[1]) != (height, width):
        raise ImageError(
            f"expected NV12 of an even height and width, with half as many rows of chroma, got luma of "
            f"{tuple(luma.shape)} and chroma of {tuple(chroma.shape)} bytes. Check the decoder's format."
        )
    if chroma.gpu != luma.gpu:
        raise ImageError("expected both planes of NV12 on one device, got them on two. Move one.")
    return Picture(
        address=luma.address,
        height=height,
        width=width,
        strides=(luma.strides[0], 1, chroma.strides[0]),
        owner=(luma.owner, chroma.owner),
        gpu=luma.gpu,
        streams=luma.streams + chroma.streams,
        chroma=chroma.address,
        matrix=MATRICES.index(frame.matrix),
        full_range=frame.range == "full",
    )


def _plane(array: Any) -> Shared:
    """An array as rows of bytes. It is (H, W), (H, W, 1) or (H, W, 2), with no gaps inside a row."""
    if isinstance(array, np.ndarray):
        plane = Shared(array.ctypes.data, array.shape, array.strides, array.dtype == np.uint8, array)
    elif shared := on_gpu(array):
        plane = shared
    else:
        raise ImageError(f"expected NV12 in a NumPy array or in GPU memory, got {type(array).__name__}")
    _require_uint8(plane)
    shape, strides = plane.shape, plane.strides
    is_single = has_one_channel(shape) and strides[1] == 1
    is_paired = len(shape) == 3 and shape[2] == 2 and tuple(strides[1:]) == (2, 1)
    if not (is_single or is_paired):
        raise ImageError(
            f"expected NV12 as rows of adjacent bytes, got the shape {tuple(shape)} with the strides "
            f"{tuple(strides)}. Pass one frame, as the decoder gives it."
        )
    return plane._replace(shape=(shape[0], shape[1] * strides[1]), strides=(strides[0], 1))


def _stacked_planes(both: Shared) -> tuple[Shared, Shared]:
    rows, width = both.shape
    height = rows - rows // 3
    chroma = both._replace(address=both.address + height * both.strides[0], shape=(rows - height, width))
    return both._replace(shape=(height, width)), chroma


def _require_uint8(array: Shared) -> None:
    if not array.is_uint8:
        raise ImageError("expected uint8 pixels, got another type. Scale them to 0..255 and convert them.")


def _download(address: int, shape: Sequence[int], strides: Sequence[int]) -> Pixels:
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    lowest = sum(min(reach, 0) for reach in reaches)
    span = np.empty(sum(map(abs, reaches)) + 1, np.uint8)
    driver.call("cuMemcpyDtoH", span.ctypes.data, address + lowest, span.nbytes)
    return np.ndarray(shape, np.uint8, span, -lowest, strides)
