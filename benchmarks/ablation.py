"""Both papers' ablations at a size for two cores."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import cv2
import numpy as np
import torch

from benchmarks.conditions import CONDITIONS, score_conditions
from benchmarks.models import trained
from benchmarks.options import Options
from benchmarks.timing import THREADS
from vreid_infer import Embedder

SEEDS = 0, 1, 2
# Each model keeps its paper's losses. Both get one optimiser and one mild augmentation.
SHARED = dict(
    backbone="resnet18", stages=3, size=96, neck=True, epochs=15, batch_vehicles=16, batch_images=2,
    optimiser="adam", lr=4e-4, head_lr=2e-3, weight_decay=0.02, schedule="cosine", warmup=0.05,
    erase=0.3, distort=0.5, validate_every=100,
)  # fmt: skip
UNITS = dict(shallow_attention=True, deep_attention=True)
PLAIN_LFASM = dict(local_width=16, ptn=False, local_features=False, ctl=False, match_weight=0)
ROWS = {
    "SDLAU baseline": ("baseline", {}),
    "baseline + shallow unit": ("baseline", dict(shallow_attention=True)),
    "baseline + deep unit": ("baseline", dict(deep_attention=True)),
    "baseline + both units": ("baseline", UNITS),
    "+ stripes": ("baseline", UNITS | dict(stripes=True)),
    "+ Retinex": ("sdlau", dict(triplet_weight=0)),
    "+ triplet (full SDLAU)": ("sdlau", {}),
    "LFASM baseline": ("lfasm", PLAIN_LFASM),
    "+ PTN": ("lfasm", PLAIN_LFASM | dict(ptn=True)),
    "+ local features and CTL": ("lfasm", dict(local_width=16, match_weight=0)),
    "+ Siamese match (full LFASM)": ("lfasm", dict(local_width=16)),
}


def score(job: tuple[Options, str, int]) -> list[tuple[float, float]]:
    """mAP and Rank-1 under each condition, for one row and seed."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    options, row, seed = job
    model, changes = ROWS[row]
    checkpoint = trained(
        options, f"ablation-{list(ROWS).index(row)}-{seed}", model, **SHARED | changes, seed=seed
    )
    scores = score_conditions(Embedder(checkpoint, "cpu").embed, options.data)
    return [(100 * metrics.mAP, 100 * metrics.rank(1)) for metrics in scores.values()]


def run(options: Options) -> None:
    rows, seeds = list(ROWS)[:: options.size(1, 10)], SEEDS[: options.size(None, 2)]
    with ProcessPoolExecutor(THREADS, get_context("spawn")) as pool:
        results = np.array(list(pool.map(score, product([options], rows, seeds)))).reshape(
            len(rows), len(seeds), -1, 2
        )
    for measure, title in enumerate(("mAP", "Rank-1")):
        print(f"\n| {title} | {' | '.join(CONDITIONS)} |\n{'|---' * (len(CONDITIONS) + 1)}|")
        for name, table in zip(rows, results[..., measure], strict=True):
            print(f"| {name} |", *(f"{column.mean():.1f} ± {column.std(ddof=1):.1f} |" for column in table.T))
