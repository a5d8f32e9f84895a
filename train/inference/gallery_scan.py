"""The gallery's scan in PyTorch, for a GPU. The exact rescoring stays on the host."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vreid_infer.retrieval.nearest import CANDIDATE_BUDGET, Block, Candidates, Filter
from vreid_infer.support.arrays import Vectors
from vreid_infer.train.inference.devices import torch_device

BLOCKS_AT_ONCE = 32
SLACK = 2e-3  # covers TF32, which the application may have turned on


class TorchScanner:
    """A `Scanner` that keeps a gallery's codes on a device: a quarter of the vectors' size."""

    def __init__(self, device: str) -> None:
        self._device = torch_device(device)
        self._lock = threading.Lock()
        self._uploaded: dict[
            tuple[int, ...], tuple[Sequence[Block], np.typing.NDArray[np.void], list[Tensor]]
        ] = {}

    def __call__(
        self, blocks: Sequence[Block], queries: Vectors, k: int, only: Filter, threads: int
    ) -> Candidates | None:
        """The items that could be among each unit query's best k, or None if they are too many to hold."""
        units = torch.from_numpy(queries).to(self._device)
        lows = torch.full((len(units), 1), -torch.inf, device=self._device)
        found = [torch.empty(0, 3, dtype=torch.float64, device=self._device)]
        considered = 0
        held = 0
        for rows, (codes, scales, errors, ids) in self._parts(blocks):
            passing = np.flatnonzero(_passes(rows, only))
            if len(passing) < len(rows):
                chosen = torch.from_numpy(passing).to(self._device)
                codes = codes[chosen]
                scales = scales[chosen]
                errors = errors[chosen]
                ids = ids[chosen]
            considered += len(passing)
            scores = units @ (codes[:, : units.shape[1]].float() - 128).T * scales
            lows = torch.cat([lows, scores - errors - SLACK], 1)
            lows = lows.topk(min(k, lows.shape[1])).values
            highs = scores + errors + SLACK
            query, item = (highs >= lows[:, -1:]).nonzero().T
            found.append(torch.stack([query.double(), ids[item].double(), highs[query, item].double()], 1))
            if (held := held + len(query)) > CANDIDATE_BUDGET and len(units) > 1:
                return None
        pairs = torch.cat(found)
        kept = pairs[pairs[:, 2] >= lows[pairs[:, 0].long(), -1], :2].long().cpu().numpy()
        return Candidates(kept[:, 0], kept[:, 1], considered)

    def _parts(self, blocks: Sequence[Block]) -> list[tuple[np.typing.NDArray[np.void], list[Tensor]]]:
        """Runs of blocks on the device. An entry holds its blocks, so that their `id`s stay unique."""
        with self._lock:
            current = {}
            for start in range(0, len(blocks), BLOCKS_AT_ONCE):
                run = blocks[start : start + BLOCKS_AT_ONCE]
                if (key := tuple(map(id, run))) not in self._uploaded:
                    rows = np.concatenate([block.rows for block in run])
                    arrays = (
                        np.vstack([b.codes for b in run]),
                        *(rows[f].copy() for f in ("scale", "error", "id")),
                    )
                    self._uploaded[key] = (
                        run,
                        rows,
                        [torch.from_numpy(array).to(self._device) for array in arrays],
                    )
                current[key] = self._uploaded[key]
            self._uploaded = current
            return [entry[1:] for entry in current.values()]


def _passes(rows: np.typing.NDArray[np.void], only: Filter) -> np.typing.NDArray[np.bool_]:
    passing: np.typing.NDArray[np.bool_] = rows["id"] > only.after_id
    if only.cameras is not None:
        passing &= np.isin(rows["camera"], only.cameras)
    if only.window:
        passing &= (rows["time"] >= only.window[0]) & (rows["time"] <= only.window[1])
    return passing
