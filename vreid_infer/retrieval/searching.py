"""Runs a gallery's searches, and keeps in memory what makes the next one quick."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from vreid_infer import _native
from vreid_infer.models.calibration import Calibration
from vreid_infer.retrieval import narrowing, reranking
from vreid_infer.retrieval.approximate import ApproximateScanner
from vreid_infer.retrieval.hits import Hits
from vreid_infer.retrieval.nearest import Block, Nearest, Scanner, nearest, scan
from vreid_infer.retrieval.storage.block_cache import BlockCache
from vreid_infer.retrieval.storage.database import Database
from vreid_infer.retrieval.storage.item_cache import ItemCache
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.retrieval.storage.settings import Settings, read_settings
from vreid_infer.support.arrays import Indices, Vectors, unit_rows
from vreid_infer.support.devices import parse_device
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import import_extra

SHORTLIST = 200  # items that a live query is re-ranked among
MAX_RESULTS = 30_000_000  # of one search
THREADS_FROM_PAIRS = 10_000  # of a query and an item; below this, starting a thread costs more than it saves
SMALL_SEARCH_PRODUCTS = 2**22  # up to so many, a transaction would be much of a search


class Request(NamedTuple):
    """The arguments of `Gallery.search`, once they are checked."""

    vectors: Vectors
    k: int
    cameras: list[str] | None
    window: tuple[float, float] | None
    seen_by: str | None
    pool: bool
    threshold: float | None
    rerank: bool
    approximate: bool


class _State(NamedTuple):
    """What a search needs of one state of the gallery."""

    version: Hashable
    settings: Settings
    blocks: list[Block]
    size: int
    items: ItemCache


class Searcher:
    """Searches one gallery from any number of threads.

    Args:
        database: The gallery's.
        scanner: What `exact_scanner` gave.
        threads: How many cores one search uses.
        fallback: The model's calibration, for a gallery that has none.
    """

    def __init__(
        self, database: Database, scanner: Scanner, threads: int, fallback: Calibration | None
    ) -> None:
        self._database = database
        self._scanner = scanner
        self._threads = threads
        self._fallback = fallback
        self._approximate = ApproximateScanner()
        self._block_cache = BlockCache()
        self._item_cache: ItemCache | None = None
        self._latest: _State | None = None

    def search(self, request: Request) -> Hits:
        """Answer from the gallery's present state. A small search may find all that it needs in memory."""
        state = self._latest
        if state and _may_need_no_reading(request, state):
            hits = self._database.if_unchanged(state.version, partial(self._answer, request, state))
            if hits:
                return hits

        self._latest = state = None  # or it would keep the blocks that are about to be replaced
        version = self._database.version()  # first, so that the state is at least as new
        with self._database.transaction() as db:
            self._latest = state = self._read_state(db, version)
            hits = self._answer(request, state, db)
        if request.approximate:
            self._approximate.save(self._database, self._block_cache)
        return hits

    def _read_state(self, db: Db, version: Hashable) -> _State:
        settings = read_settings(db)
        blocks = self._block_cache.current(db)
        size = sum(len(block.rows) for block in blocks)
        return _State(version, settings, blocks, size, self._item_cache_for(blocks, settings.dim or 0))

    def _item_cache_for(self, blocks: list[Block], dim: int) -> ItemCache:
        if not blocks:
            return ItemCache(dim or 1)  # not kept, since an empty gallery may yet get vectors of any length
        padding = blocks[0].codes.shape[1] - dim
        if not dim or not 0 <= padding < _native.CODE_ALIGNMENT:
            raise self._database.damaged("its codes are of another length than its vectors")
        cache = self._item_cache or ItemCache(dim)
        cache.fit(first_id=int(blocks[0].rows["id"][0]), last_id=int(blocks[-1].rows["id"][-1]))
        self._item_cache = cache
        return cache

    def _answer(self, request: Request, state: _State, db: Db) -> Hits:
        settings = state.settings
        queries = unit_rows(request.vectors, "queries", settings.dim)
        if request.pool:
            queries = unit_rows(queries.sum(0), "the pooled query")

        best = self._best_items(request, state, db, queries)
        names = None
        if settings.most_of_one_name:
            best, names = narrowing.one_for_each_name(db, best, request.k)
        keys, cameras, times = state.items.labels(db, best.ids).transpose(2, 0, 1).tolist()

        threshold = request.threshold
        if threshold is None:
            threshold = narrowing.calibrated_threshold(
                db, settings, self._fallback, best.considered, request.cameras, request.seen_by
            )
        return Hits(keys, best.scores, cameras, times, threshold, names)

    def _best_items(self, request: Request, state: _State, db: Db, queries: Vectors) -> Nearest:
        """Enough of them to leave k, once each name of a watch list counts only once."""
        wanted = request.k * (state.settings.most_of_one_name or 1)
        depth = _checked_depth(max(wanted, SHORTLIST) if request.rerank else wanted, len(queries), state.size)
        threads = self._threads if len(queries) * state.size > THREADS_FROM_PAIRS else 1
        only = narrowing.filter_for(self._database.name, db, request.cameras, request.window)
        scanner = partial(self._approximate.scan, db) if request.approximate else self._scanner
        scanner = narrowing.with_those_under_way(scanner, db, only)

        best = nearest(state.blocks, queries, depth, only, threads, scanner, partial(state.items.rescore, db))
        if request.rerank:
            return _reranked(best, queries, wanted, partial(state.items.vectors, db))
        return best


def _may_need_no_reading(request: Request, state: _State) -> bool:
    """Whether to try a search without a transaction. One that turns out to need it starts again."""
    is_small = state.size * request.vectors.size <= SMALL_SEARCH_PRODUCTS
    return is_small and not (request.rerank or request.approximate or state.settings.most_of_one_name)


def exact_scanner(device: str) -> Scanner:
    """The exact scan on a device: ours on "cpu", and PyTorch's on a GPU."""
    if parse_device(device).kind != "cuda":
        return scan
    import_extra("torch", "train")
    from vreid_infer.train.inference.gallery_scan import TorchScanner

    return TorchScanner(device)


def _checked_depth(wanted: int, queries: int, gallery_size: int) -> int:
    """How many items to find for each query, if that many results are within the limit."""
    depth = min(wanted, max(1, gallery_size))
    if queries * depth > MAX_RESULTS:
        raise InputError(
            f"expected up to {MAX_RESULTS:,} results, got {queries:,} queries of {depth:,}. "
            "Lower k, or search in parts."
        )
    return depth


def _reranked(best: Nearest, queries: Vectors, k: int, vectors_of: Callable[[Indices], Vectors]) -> Nearest:
    """The first k of each query's shortlist, in the order of their k-reciprocal distances."""
    if not best.ids.size:
        return best
    orders = []
    for query, shortlist in zip(queries, best.ids, strict=True):
        places, _ = reranking.rerank(query, vectors_of(shortlist), k, threads=1)
        orders.append(places)
    return best.at(np.vstack(orders))
