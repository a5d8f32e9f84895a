"""The contract between `Embedder` and whatever runs a network."""

from typing import Protocol

from vreid_infer.models.record import ModelInfo
from vreid_infer.pixels.crops import Crops
from vreid_infer.support.arrays import Pixels, Vectors

MAX_THREADS_IN_A_BATCH = 8  # on a CPU; more gain nothing


class Cropper(Protocol):
    """A backend that cuts out and resizes crops itself, on a GPU."""

    gpu: int

    def run_crops(self, crops: Crops) -> Vectors:
        """The (N, D) vectors of any number of crops, on the host or on that GPU, in a new array."""


class Backend(Protocol):
    """A loaded model on one device."""

    info: ModelInfo
    device: str  # "cpu" or "cuda:N"
    batch_size: int  # the most images that one call of `run` should get
    lanes: int  # how many calls of `run` are worth making at once

    @property
    def cropper(self) -> Cropper | None:
        """What takes crops as they are, if the host need not prepare them."""

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """Turn prepared (N, height, width, 3) uint8 RGB into (N, D) unit vectors. Safe from many threads.

        A call that is `alone` may use all the backend's threads; the others run side by side.
        """
