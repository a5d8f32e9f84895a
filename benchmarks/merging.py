"""Many callers that each embed one crop at a time, with and without `merge_wait`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.options import Options
from benchmarks.scenes import crops
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder
from vreid_infer.support.arrays import Pixels


def one_by_one(pool: ThreadPoolExecutor, embedder: Embedder, images: list[Pixels], turn: int) -> None:
    list(pool.map(embedder.embed, images))


def run(options: Options) -> None:
    images = crops(options.data)[: options.size(128, 4)]
    plain = Embedder(None, "cpu", THREADS)
    merging = Embedder(None, "cpu", THREADS, merge_wait=0.002)
    for callers in 1, 2, 8, 64:
        with ThreadPoolExecutor(callers) as pool:
            candidates = {
                "one call with them all": lambda turn: plain.embed(images),
                "a call for each": partial(one_by_one, pool, plain, images),
                "the same, with merge_wait=0.002": partial(one_by_one, pool, merging, images),
            }
            compare(f"{len(images)} crops from {callers} threads", candidates, *options.turns(5, 1))
