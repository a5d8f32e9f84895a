"""One batch of images on its way to a GPU that resizes them itself."""

import math

import numpy as np

from vreid_infer.backends.batch import Batch, Embedded
from vreid_infer.backends.cuda import driver, kernels
from vreid_infer.backends.cuda.leases import Lease
from vreid_infer.backends.frames import host_pixels
from vreid_infer.backends.gpu_jpeg import decode_on_gpu
from vreid_infer.backends.protocol import Backend, Cropper
from vreid_infer.pixels.crops import Crops, Picture
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import resized

MAX_HELD_PIXELS = 2**20  # a larger image is resized as soon as it is decoded, which bounds a batch's memory
STAND_IN = Picture.of(np.zeros((1, 1, 3), np.uint8))  # keeps the row of an image that has an error


class CropBatch(Batch):
    """A `Batch` that only decodes its images, and JPEG files on the GPU if it `decodes_on_gpu`."""

    def __init__(
        self, backend: Backend, cropper: Cropper, capacity: int, decodes_on_gpu: bool = False
    ) -> None:
        super().__init__(backend)
        self._cropper = cropper
        self._decodes_on_gpu = decodes_on_gpu
        self._pictures = [STAND_IN] * capacity

    def crops(self, alone: bool) -> tuple[Crops, dict[int, ImageError]]:
        """Decode what is waiting. Returns a crop for every image, and the errors by row."""
        if self._decodes_on_gpu:
            self._decode_jpeg_files()
        self._prepare_waiting(alone)
        return Crops.whole(self._pictures[: self.size]), self._errors

    def embed(self, alone: bool) -> Embedded:
        """Decode what is waiting, and run the network. A batch that is `alone` may use every core."""
        return embed_crops(self._cropper, *self.crops(alone))

    def _decode_jpeg_files(self) -> None:
        waiting = list(self._waiting)
        decoded = decode_on_gpu([image for _, image in waiting], self._cropper.gpu)
        self._waiting.clear()
        for place, (row, image) in enumerate(waiting):
            self._waiting.append((row, decoded.get(place, image)))

    def _take(self, row: int, image: ImageInput | Picture, persists: bool) -> None:
        height, width, _ = shape = self._backend.info.shape
        if isinstance(image, Picture) and image.gpu == self._cropper.gpu:
            self._pictures[row] = image if persists else _resized_on_gpu(image, self._cropper.gpu, shape)
            return
        pixels = host_pixels(image)
        is_borrowed = isinstance(image, np.ndarray) and not persists
        if is_borrowed or pixels.size > 3 * MAX_HELD_PIXELS:
            pixels = resized(pixels, width, height)
        self._pictures[row] = Picture.of(pixels)


def embed_crops(cropper: Cropper, crops: Crops, errors: dict[int, ImageError]) -> Embedded:
    """The result for crops, of which those with an error are stand-ins."""
    vectors = cropper.run_crops(crops)
    if errors:
        vectors[list(errors)] = np.nan
    return Embedded(vectors, errors)


def _resized_on_gpu(picture: Picture, gpu: int, shape: tuple[int, int, int]) -> Picture:
    """A copy at the model's size. The original may be overwritten once this returns."""
    device = driver.get_device(gpu)
    height, width, _ = shape
    with device.current():
        lease = Lease(device, math.prod(shape), driver.LEGACY_STREAM)
        for producer in picture.streams:
            driver.follow(driver.LEGACY_STREAM, producer, lease.ready)
        kernels.resize_crops(device, driver.LEGACY_STREAM, Crops.whole([picture]).table, lease.address, shape)
        driver.call("cuStreamSynchronize", driver.LEGACY_STREAM)
    return Picture(lease.address, height, width, (3 * width, 3, 1), lease, gpu)
