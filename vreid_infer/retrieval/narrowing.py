"""What a search does around the scan: its filters, one result for each name, and its threshold."""

from collections.abc import Sequence

import numpy as np

from vreid_infer.models.calibration import Calibration
from vreid_infer.retrieval import labels
from vreid_infer.retrieval.nearest import Block, Candidates, Filter, Nearest, Scanner
from vreid_infer.retrieval.storage import block_table, detail_table, item_table
from vreid_infer.retrieval.storage.schema import Db
from vreid_infer.retrieval.storage.settings import Settings
from vreid_infer.support.arrays import Vectors

EVERY_ITEM = Filter()


def filter_for(gallery: str, db: Db, cameras: list[str] | None, window: tuple[float, float] | None) -> Filter:
    """The scan's filter for these cameras' names and this window of time."""
    if cameras is None:
        return Filter(window=window) if window else EVERY_ITEM
    known = checked_camera_ids(gallery, db, cameras)
    return Filter([known[name] for name in cameras if name in known], window)


def checked_camera_ids(gallery: str, db: Db, asked_for: list[str]) -> dict[str, int]:
    """The numbers of all the cameras. Asking for one that no item has is an error, unless there are none."""
    known = item_table.camera_ids(db)
    unknown = [name for name in asked_for if name not in known]
    if unknown and block_table.count_items(db):
        raise labels.unknown_camera(gallery, unknown[0], known)
    return known


def with_those_under_way(scanner: Scanner, db: Db, only: Filter) -> Scanner:
    """A scanner that also proposes the items that last into the window. The codes know only their starts."""
    ids = detail_table.ids_under_way(db, only.window[0], only.cameras) if only.window else []
    if not ids:
        return scanner

    def scan(
        blocks: Sequence[Block], queries: Vectors, k: int, only: Filter, threads: int
    ) -> Candidates | None:
        found = scanner(blocks, queries, k, only, threads)
        return found and Candidates(
            np.append(found.queries, np.repeat(np.arange(len(queries)), len(ids))),
            np.append(found.ids, np.tile(ids, len(queries))),
            found.considered + len(ids),
        )

    return scan


def one_for_each_name(db: Db, best: Nearest, k: int) -> tuple[Nearest, list[list[str | None]]]:
    """The first k results without those whose name came earlier, and their names."""
    names = detail_table.names_at(db, np.unique(best.ids).tolist())
    kept = []
    for ids in best.ids.tolist():
        first_places: dict[str | int, int] = {}
        for place, item_id in enumerate(ids):
            first_places.setdefault(names.get(item_id, item_id), place)
        kept.append(list(first_places.values()))
    width = min([k, *map(len, kept)]) if kept else 0
    best = best.at(np.array([places[:width] for places in kept], np.int64).reshape(len(kept), width))
    return best, [list(map(names.get, ids)) for ids in best.ids.tolist()]


def calibrated_threshold(
    db: Db,
    settings: Settings,
    fallback: Calibration | None,
    considered: int,
    cameras: list[str] | None,
    seen_by: str | None,
) -> float | None:
    """The threshold of a search among this many items of these cameras, for a query that one camera saw."""
    calibration = settings.calibration or fallback
    if calibration is None:
        return None
    if settings.across and seen_by is not None and seen_by not in (cameras or item_table.camera_ids(db)):
        return settings.across.threshold(considered)
    threshold = calibration.threshold(considered)
    if settings.within and cameras:  # a larger share of the items may be from the query's own camera
        threshold = max(threshold, settings.within.threshold(considered // len(set(cameras))))
    return threshold
