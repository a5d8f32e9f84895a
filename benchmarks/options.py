"""What the command line hands to each benchmark."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.datasets.layouts import read_dataset

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    source: Path
    runs: Path  # keeps trained models from one call to the next
    scratch: Path
    quick: bool
    torchreid: Path | None
    fastreid: Path | None
    video: Path | None
    tracks: Path | None
    clips: Path | None

    @cached_property
    def data(self) -> Dataset:
        return read_dataset(self.source).for_training()

    def run(self, name: str) -> None:
        importlib.import_module(f"benchmarks.{name}").run(self)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def turns(self, rounds: int, burst: int) -> tuple[int, int]:
        return self.size((rounds, burst), (1, 1))
