"""Peak memory over a long generator, on Linux.  python -m benchmarks.memory DATA"""

import itertools
import resource
import sys

from benchmarks.timing import THREADS
from vreid_infer import Embedder
from vreid_infer.layouts import read_dataset

IMAGES = 100_000


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def watched(files: list[bytes], dim: int) -> object:
    for n, file in enumerate(itertools.islice(itertools.cycle(files), IMAGES), 1):
        if n in (1000, 10_000, 50_000, IMAGES):
            print(
                f"{n:7} images: peak {peak():.0f} MiB, of which the result is {n * dim * 4 / 2**20:.0f} MiB"
            )
        yield file


if __name__ == "__main__":
    embedder = Embedder(None, "cpu", THREADS)
    encoded = [sample.path.read_bytes() for sample in read_dataset(sys.argv[1]).samples()]
    rows = embedder.embed(watched(encoded, embedder.info.dim))
    print(f"returned {rows.shape}: peak {peak():.0f} MiB")
