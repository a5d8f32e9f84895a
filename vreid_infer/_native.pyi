from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from vreid_infer.support.arrays import Indices, Pixels, Vectors

_Settings = tuple[tuple[float, float, float], float, float, float]

MAX_SIDE: int

def instruction_sets() -> list[str]:
    """The kernel variants that this processor runs; the first is the default."""

def blur_basis(length: int, sigmas: tuple[float, float, float]) -> tuple[Vectors, list[list[float]]]:
    """The leading DCT basis vectors as rows, and each blur's factors for them."""

def retinex(images: Pixels, bgr: bool, settings: _Settings, threads: int, isa: str | None = None) -> Pixels:
    """Enhance an NxHxWx3 batch into a new array."""

def prepare(
    image: Pixels, bgr: bool, settings: _Settings | None, out: Pixels, isa: str | None = None
) -> None:
    """Resize an HxWx3 image into `out` as RGB, then enhance it there if settings are given."""

def resize_plainly(image: Pixels, out: Pixels) -> None:
    """Resize an HxWx3 image into `out` without antialiasing, to the values that OpenCV gives."""

CROPS_PER_LAUNCH: int
CROP_JOB_BYTES: int

def box_spans(
    boxes: NDArray[Any], height: int, width: int, nearest: bool, /
) -> tuple[NDArray[Any], list[tuple[int, int]]]:
    """Each box's top, left, height and width in a frame; and the row and fault of each that has no pixels."""

def read_crops(table: NDArray[Any], /) -> list[Pixels]:
    """The (H, W, 3) RGB pixels of each crop in a table, all of which are on the host."""

def stage_crops(table: NDArray[Any], pinned: Pixels, device: int) -> tuple[int, int]:
    """Pack the host's crops into `pinned`, and point their rows to its future copy at `device`.

    Returns how many leading rows are ready, and how many bytes they took.
    """

THREADS_PER_BLOCK: int
VECTOR_BYTES: int

def warp_items(channels: int, height: int, width: int, half: bool, channels_last: bool, /) -> int:
    """How many GPU threads the warp kernel needs for one image."""

CODE_ALIGNMENT: int
SCORE_BINS: int
_Sparse = tuple[Indices, Indices, Vectors]

def scan_variants() -> list[str]:
    """The scan variants that this processor runs; the first is the default."""

def scan(
    blocks: Sequence[tuple[NDArray[Any], Pixels]],
    queries: Vectors,
    k: int,
    cameras: Sequence[int] | None,
    window: tuple[float, float] | None,
    after_id: int,
    budget: int,
    threads: int,
    variant: str,
    /,
) -> tuple[Indices, Indices, int] | None:
    """The query and id of each candidate, and how many rows pass the filter; None past the budget."""

def pair_dots(a: Vectors, i: Indices, b: Vectors, j: Indices, threads: int, /) -> Vectors:
    """a[i[n]] . b[j[n]] for each n."""

def measure_rows(rows: Vectors, least_square: float, scaled: bool, /) -> tuple[Vectors, int]:
    """The rows' lengths, or if `scaled` the rows at unit length.

    Also returns how many leading rows have a finite squared length above `least_square`.
    It stops after those.
    """

def best_pairs(
    queries: Indices, ids: Indices, cosines: Vectors, count: int, k: int, /
) -> tuple[Indices, Vectors]:
    """The (count, k) ids and cosines of each query's best pairs. Ties go to the lower id."""

def slots_of(ids: Indices, kept: Indices, /) -> Indices | None:
    """`ids % len(kept)`, if `kept` has each id at that place."""

def count_ranks(
    scores: Vectors, scales: Vectors, starts: Indices, own: Indices, junk: NDArray[Any], threads: int, /
) -> tuple[Indices, Indices, Indices]:
    """The places of each query's own items, and the score histograms of right and wrong pairs."""

def blend_jaccard(
    scores: Vectors,
    first: int,
    queries: _Sparse,
    items: _Sparse,
    farthest: Vectors,
    weight: float,
    threads: int,
    /,
) -> None:
    """Turn a block of cosines into re-ranked scores, in place."""
