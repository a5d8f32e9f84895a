"""Pictures by their address, on the host or on a GPU, and tables of rectangles in them for the kernels."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vreid_infer import _native
from vreid_infer.support.arrays import Pixels

# `Crop` of csrc/crop.h. A span is its top, left, height and width.
CROP = np.dtype(
    [
        ("address", np.uint64),
        ("chroma", np.uint64),
        ("strides", np.int64, 3),
        ("span", np.uint16, 4),
        ("matrix", np.uint8),
        ("full_range", np.bool_),
        ("on_host", np.bool_),
    ],
    align=True,
)
_CROP_BYTES = struct.Struct("2Q3q4HB2?0Q")  # the same again, since NumPy is slow to fill records


class Picture(NamedTuple):
    """A view of 8-bit RGB or NV12 pixels."""

    address: int  # of the first pixel's red, or of its luma
    height: int
    width: int
    strides: tuple[int, int, int]  # in bytes. In NV12, the last is that of the chroma's rows.
    owner: object  # keeps the memory alive
    gpu: int | None = None  # None on the host
    streams: tuple[int, ...] = ()  # the pixels are written once the work now on these streams is done
    chroma: int = 0  # NV12's address of the first U and V
    matrix: int = 0  # NV12's place in `nv12.MATRICES`
    full_range: bool = False

    @classmethod
    def of(cls, rgb: Pixels) -> "Picture":
        """A view of an (H, W, 3) RGB array."""
        height, width, _ = rgb.shape
        rows, pixels, channels = rgb.strides
        return cls(rgb.ctypes.data, height, width, (rows, pixels, channels), rgb)

    def as_crop(self) -> bytearray:
        """The whole picture as a row of type `CROP`."""
        span = 0, 0, self.height, self.width
        flags = self.matrix, self.full_range, self.gpu is None
        return bytearray(_CROP_BYTES.pack(self.address, self.chroma, *self.strides, *span, *flags))


@dataclass(frozen=True)
class Crops:
    """Rectangles of one picture or several, none of whose pixels has been read yet."""

    table: NDArray[np.void]  # a `CROP` for each
    pictures: Sequence[Picture]

    @classmethod
    def whole(cls, pictures: Sequence[Picture]) -> "Crops":
        """One crop for each picture, which is all of it."""
        return cls(np.frombuffer(bytearray().join(map(Picture.as_crop, pictures)), CROP), pictures)

    @classmethod
    def cut(cls, picture: Picture, spans: NDArray[np.int32]) -> "Crops":
        """One crop of a picture for each of the rows that `box_spans` gives."""
        table = np.frombuffer(picture.as_crop() * len(spans), CROP)
        table["span"] = spans
        return cls(table, [picture])

    @classmethod
    def join(cls, parts: Sequence["Crops"]) -> "Crops":
        """The crops of all the parts, in order."""
        if len(parts) == 1:
            return parts[0]
        rows = bytearray().join(part.table.tobytes() for part in parts)  # NumPy is slow to join records
        return cls(np.frombuffer(rows, CROP), [picture for part in parts for picture in part.pictures])

    def __len__(self) -> int:
        return len(self.table)

    def read(self) -> list[Pixels]:
        """A new (H, W, 3) RGB array for each crop. The pictures must be on the host."""
        return _native.read_crops(self.table)
