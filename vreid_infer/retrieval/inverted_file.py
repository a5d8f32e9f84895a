"""The faiss index of the approximate search: learning its layout, which is slow, and filling it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vreid_infer.retrieval.nearest import Block
from vreid_infer.retrieval.storage.layout_table import Layout
from vreid_infer.support.arrays import Indices, Vectors

SAMPLED_PER_LIST = 40
SAMPLED_FOR_RANGES = 16_384
TUNING_QUERIES = 256
TUNING_K = 11
TUNING_RECALL = 0.997


def learn(faiss: Any, blocks: Sequence[Block], dim: int) -> tuple[Layout, Any]:
    """A layout for these items that reaches the recall on themselves, and the index that has it."""
    ids = ids_in(blocks)
    lists = min(2 * int(len(ids) ** 0.5), len(ids) // SAMPLED_PER_LIST)
    means = faiss.Kmeans(dim, lists, niter=10, spherical=True, min_points_per_centroid=1)
    means.train(_sample(blocks, dim, SAMPLED_PER_LIST * lists))
    homes = np.concatenate([(block.decoded(dim) @ means.centroids.T).argmax(1) for block in blocks])
    layout = Layout(means.centroids, ids, homes, visited=lists)
    index = filled(faiss, layout, blocks)

    probes = _sample(blocks, dim, TUNING_QUERIES)
    truth = index.search(probes, TUNING_K)[1]
    index.nprobe = 1
    while index.nprobe < lists:
        found = index.search(probes, TUNING_K)[1]
        if (truth[:, :, None] == found[:, None]).any(2).mean() >= TUNING_RECALL:
            break
        index.nprobe += 1 + index.nprobe // 2
    return layout._replace(visited=index.nprobe), index


def filled(faiss: Any, layout: Layout, blocks: Sequence[Block]) -> Any:
    """An index with this layout, and with those of its items that are still in the blocks."""
    from faiss.contrib.ivf_tools import add_preassigned

    lists, dim = layout.centres.shape
    index = faiss.index_factory(dim, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.quantizer.add(layout.centres)
    index.train(_sample(blocks, dim, SAMPLED_FOR_RANGES))
    for block in blocks:
        ids = block.rows["id"].copy()  # faiss keeps only its address, so it must outlive the call
        known = np.searchsorted(ids, layout.ids[-1], "right")  # later items have higher ids
        homes = layout.homes[np.searchsorted(layout.ids, ids[:known])]
        add_preassigned(index, block.decoded(dim)[:known], homes, ids[:known])
    index.nprobe = layout.visited
    return index


def ids_in(blocks: Sequence[Block]) -> Indices:
    """Every item's id, ascending."""
    return np.concatenate([np.empty(0, np.int64), *(block.rows["id"] for block in blocks)])


def _sample(blocks: Sequence[Block], dim: int, count: int) -> Vectors:
    rng = np.random.default_rng(count)
    share = count / sum(len(block.rows) for block in blocks)
    picks = (rng.random(len(block.rows)) < share for block in blocks)
    return np.vstack(
        [Block(b.rows[pick], b.codes[pick]).decoded(dim) for b, pick in zip(blocks, picks, strict=True)]
    )
