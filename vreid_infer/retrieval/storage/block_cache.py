"""Keeps a gallery's blocks of codes in memory between searches."""

import mmap
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from vreid_infer.retrieval.nearest import Block
from vreid_infer.retrieval.storage.block_table import (
    block_serials,
    block_sizes,
    read_block,
    require_all_blocks,
)
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.support.arrays import Pixels

BLOCKS_PER_ARENA = 32
MAPPED_FROM_BYTES = 2**21
MIN_SHARE_IN_USE = 0.85  # of an arena, below which its blocks move to a new one


class BlockCache:
    """The blocks in memory. Since a block never changes, it reads only those that it has not seen.

    Blocks that are read together share one allocation, an arena, on huge pages: those fill and
    scan faster. An arena is freed only with the last of its blocks, so a sparse one is given up.
    """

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
        self._blocks = {serial: self._blocks[serial] for serial in serials if serial in self._blocks}

        def fetch(serial: int) -> Block:
            return self._blocks.pop(serial) if serial in self._blocks else read_block(db, serial)

        unseen = [serial for serial in serials if serial not in self._blocks]
        homeless = self._in_sparse_arenas() + unseen
        for start in range(0, len(homeless), BLOCKS_PER_ARENA):
            group = homeless[start : start + BLOCKS_PER_ARENA]
            self._blocks |= _together(group, sum(block_sizes(db, group)), fetch)
        self._blocks = {serial: self._blocks[serial] for serial in serials}
        require_all_blocks(db, list(self._blocks.values()))
        self._checked_serials = serials

    def _in_sparse_arenas(self) -> list[int]:
        arenas = {serial: block.codes.base for serial, block in self._blocks.items()}
        rows_in_use: Counter[int] = Counter()
        for serial, arena in arenas.items():
            rows_in_use[id(arena)] += len(self._blocks[serial].rows)
        return [
            serial
            for serial, arena in arenas.items()
            if arena is not None and rows_in_use[id(arena)] < MIN_SHARE_IN_USE * len(arena)
        ]


def _together(serials: list[int], rows: int, fetch: Callable[[int], Block]) -> dict[int, Block]:
    """Copies, in one new arena, of blocks that have this many rows in all."""
    arena = None
    used = 0
    blocks = {}
    for serial in serials:
        block = fetch(serial)
        size, code_length = block.codes.shape
        if arena is None:
            arena = _new_arena(rows, code_length)
        codes = arena[used : used + size]
        if codes.shape != block.codes.shape:
            raise sqlite3.DatabaseError("a block has another size than is listed")
        codes[:] = block.codes
        blocks[serial] = Block(block.rows.copy(), codes)
        used += size
    return blocks


def _new_arena(rows: int, code_length: int) -> Pixels:
    """A large one comes straight from the system, since the allocator would keep it once it is freed."""
    if rows * code_length < MAPPED_FROM_BYTES:
        return np.empty((rows, code_length), np.uint8)
    memory = mmap.mmap(-1, rows * code_length, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray((rows, code_length), np.uint8, memory)
