"""What the steps run on: a GPU, or in a rehearsal the CPU and the tests' stand-ins."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.scenes import crops
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.support.arrays import Pixels

MODELS = "small", "sdlau", "lfasm", "large"


@dataclass(frozen=True)
class Machine:
    folder: Path  # shared by the steps
    data: Path | None
    stand_ins: Any  # None on a GPU

    @property
    def torch_device(self) -> str:
        return "cpu" if self.stand_ins else "cuda"

    @property
    def turns(self) -> tuple[int, int]:
        """Rounds of timing, and calls in each."""
        return (1, 1) if self.stand_ins else (3, 3)

    @cached_property
    def pool(self) -> list[Pixels]:
        """BGR crops."""
        if self.data:
            return crops(read_dataset(self.data).for_training())
        return [draw_vehicle(number, 23 * number) for number in range(96)]

    def put(self, array: Pixels) -> object:
        """A copy in GPU memory."""
        if self.stand_ins:
            from tests.stand_ins.cuda import DLPackArray

            return DLPackArray(self.stand_ins.driver, array)
        import torch

        return torch.from_numpy(array).cuda()
