"""Runs our ONNX models in ONNX Runtime on the CPU."""

import threading
from collections import defaultdict
from functools import partial
from typing import Any

from vreid_infer.backends.crowding import Crowding
from vreid_infer.backends.onnx_file import OnnxFile, in_fixed_batches
from vreid_infer.backends.protocol import MAX_THREADS_IN_A_BATCH
from vreid_infer.models.record import INPUT, OUTPUT
from vreid_infer.pixels.preprocess import as_input
from vreid_infer.support.arrays import Pixels, Vectors

BATCH_PIXELS = 2**16  # larger batches push the feature maps out of the cache


class OnnxBackend:
    """A `Backend` with two sessions: one whose threads share a batch, and a single-threaded one for lanes."""

    device = "cpu"
    cropper = None

    def __init__(self, model: OnnxFile, threads: int) -> None:
        sharing_threads = min(threads, MAX_THREADS_IN_A_BATCH)
        self._model = model
        self._session = model.open(sharing_threads)
        self.info = model.info(self._session)
        self.lanes = threads
        self.batch_size = self.info.fixed_batch or max(1, BATCH_PIXELS // self.info.size**2)

        # TensorRT's INT8 has full 8-bit weights, which integer kernels without VNNI would saturate on.
        self._integer_kernels = not (self.info.precision == "int8" and self.info.target == "tensorrt")
        if not self._integer_kernels:
            self._session = model.open(sharing_threads, integer_kernels=False)

        self._lane_session = self._session if threads == 1 else None
        self._opening_lane_session = threading.Lock()
        self._crowding = defaultdict[int, Crowding](partial(Crowding, sharing_threads))  # by batch size

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        """The (N, D) vectors of a prepared batch: on all threads if `alone` and if that is faster."""
        if not alone or self.lanes == 1:
            return self._run(batch, sharing=False)
        crowding = self._crowding[len(batch)]
        if crowding.is_crowded:
            self._single_threaded()  # so that opening it is not timed
        return crowding.run(partial(self._run, batch))

    def _run(self, batch: Pixels, sharing: bool) -> Vectors:
        session = self._session if sharing else self._single_threaded()

        def run_part(part: Pixels) -> Vectors:
            vectors: Vectors = session.run([OUTPUT], {INPUT: as_input(part, self.info)})[0]
            return vectors

        return in_fixed_batches(run_part, batch, self.info.fixed_batch)

    def _single_threaded(self) -> Any:
        """The session that the lanes share, opened on first need to keep start-up short."""
        with self._opening_lane_session:
            if self._lane_session is None:
                self._lane_session = self._model.open(1, integer_kernels=self._integer_kernels)
            return self._lane_session
