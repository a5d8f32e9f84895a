"""The boxes of one call, in one frame or several, as a backend takes them."""

from collections.abc import Sequence
from typing import NamedTuple

from vreid_infer.backends.frames import on_host
from vreid_infer.pixels.boxes import Boxes, Spans, box_spans, views_of
from vreid_infer.pixels.crops import Crops, Picture
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.pixels.series import ImageOrError, ImageSeries
from vreid_infer.support.arrays import Pixels


class Boxed(NamedTuple):
    """An open frame, and where its boxes lie."""

    frame: Pixels | Picture
    spans: Spans

    @classmethod
    def of(cls, frame: Pixels | Picture, xyxy: Boxes, nearest: bool = False) -> "Boxed":
        """Place boxes in a frame that `open_frame` gave, by the rules of `box_spans`."""
        height, width = (frame.height, frame.width) if isinstance(frame, Picture) else frame.shape[:2]
        return cls(frame, box_spans(xyxy, height, width, nearest))


def crops_for_gpu(frames: Sequence[Boxed], gpu: int) -> tuple[Crops, dict[int, ImageError]]:
    """A crop for every box, which that GPU can read or upload; and the errors, by row among all the boxes."""
    parts = []
    errors = {}
    first = 0
    for frame, spans in frames:
        picture = frame if isinstance(frame, Picture) else Picture.of(frame)
        parts.append(Crops.cut(picture if picture.gpu == gpu else on_host(picture), spans.rows))
        errors.update({first + row: error for row, error in spans.errors.items()})
        first += len(spans.rows)
    return Crops.join(parts), errors


def crops_on_host(frames: Sequence[Boxed]) -> ImageSeries:
    """An RGB array or an error for every box."""
    images: list[ImageOrError] = []
    for frame, spans in frames:
        if isinstance(frame, Picture):
            arrays = Crops.cut(on_host(frame), spans.rows).read()
            images += [spans.errors.get(row) or array for row, array in enumerate(arrays)]
        else:
            images += views_of(frame, spans)
    return ImageSeries(images, len(images), arrays_persist=True)
