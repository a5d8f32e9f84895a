"""Keeps a gallery's blocks of codes in memory between searches."""

import threading

import numpy as np

from vreid_infer.retrieval.nearest import BLOCK_ROWS, Block
from vreid_infer.retrieval.storage.block_table import block_serials, read_block, require_all_blocks
from vreid_infer.retrieval.storage.schema import Db

BLOCKS_PER_ARENA = 32
ARENA_FROM_BLOCKS = 4  # fewer are too small for huge pages


class BlockCache:
    """The blocks in memory. Since a block never changes, it reads only those that it has not seen."""

    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}  # by serial number, in the order of their items
        self._checked_serials: list[int] | None = None
        self._lock = threading.Lock()

    def current(self, db: Db) -> list[Block]:
        """All the blocks that this transaction sees, in the order of their items."""
        serials = block_serials(db)
        with self._lock:
            if serials != self._checked_serials:
                self._refresh(db, serials)
            return list(self._blocks.values())

    def _refresh(self, db: Db, serials: list[int]) -> None:
        self._checked_serials = None  # so that a failure below is met again by the next search
        unseen = [serial for serial in serials if serial not in self._blocks]
        for start in range(0, len(unseen), BLOCKS_PER_ARENA):
            self._blocks |= _read_together(db, unseen[start : start + BLOCKS_PER_ARENA])
        self._blocks = {serial: self._blocks[serial] for serial in serials}
        require_all_blocks(db, list(self._blocks.values()))
        self._checked_serials = serials


def _read_together(db: Db, serials: list[int]) -> dict[int, Block]:
    """Read blocks into one allocation, which NumPy puts on huge pages: those fill and scan faster."""
    capacity = len(serials) * BLOCK_ROWS if len(serials) >= ARENA_FROM_BLOCKS else 0
    arena = None
    used = 0
    blocks = {}
    for serial in serials:
        block = read_block(db, serial)
        size, code_length = block.codes.shape
        if arena is None:
            arena = np.empty((capacity, code_length), np.uint8)
        if used + size <= capacity:
            codes = arena[used : used + size]
            codes[:] = block.codes
            block = Block(block.rows.copy(), codes)  # no longer a view of the bytes that were read
            used += size
        blocks[serial] = block
    return blocks
