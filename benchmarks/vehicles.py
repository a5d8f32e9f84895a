"""Grouping and calibration without labels: their accuracy, and their time for many sightings."""

import json
from collections.abc import Sequence

import numpy as np

from benchmarks.commands import VREID, launch
from benchmarks.identity import pairwise_f1
from benchmarks.options import Options
from benchmarks.timing import THREADS
from vreid_infer import Embedder, Gallery, calibrate_itself, find_vehicles
from vreid_infer.support.arrays import Vectors

RATES = 0.2, 0.05, 0.01
DRAWS = 30
TO_FILE = """
import sys
sys.stdout = open("out", "w")
atexit.register(setattr, sys, "stdout", sys.__stdout__)
"""


def filled(vectors: Vectors, cameras: Sequence[str], rows: Sequence[int]) -> Gallery:
    gallery = Gallery()
    gallery.add(vectors[rows], map(str, rows), np.array(cameras)[rows])
    return gallery


def f1_of(vectors: Vectors, ids: Sequence[str], cameras: Sequence[str], rows: Sequence[int]) -> float:
    vehicles = find_vehicles(filled(vectors, cameras, rows))
    return pairwise_f1([[ids[int(one.key)] for one in vehicle.sightings] for vehicle in vehicles])


def false_matches(gallery: Gallery, queries: Vectors, cameras: np.ndarray) -> list[list[float]]:
    """For each rate, the share of absent vehicles that match: among all cameras, and among the others."""
    shares = []
    for rate in RATES:
        calibrate_itself(gallery, rate)
        across = []
        for own in set(cameras):
            others = set(gallery.cameras()) - {own}
            across += gallery.search(queries[cameras == own], 1, cameras=others, seen_by=own).matches
        shares.append(
            [np.mean(list(map(bool, found))) for found in (gallery.search(queries, 1).matches, across)]
        )
    return shares


def print_rates(shares: list[list[list[float]]]) -> None:
    for rate, (anywhere, across) in zip(RATES, np.mean(shares, 0), strict=True):
        print(
            f"  asked for {rate:.0%} false matches: {anywhere:.1%} in all cameras, {across:.1%} in the others"
        )


def on_labelled_crops(model: str, options: Options) -> None:
    rng, embedder = np.random.default_rng(0), Embedder(model, "cpu", THREADS)
    samples = [*options.data.query, *options.data.gallery]
    vectors = embedder.embed([sample.path for sample in samples])
    ids, cameras = (np.array([getattr(one, field) for one in samples]) for field in ("vehicle", "camera"))
    rows = np.arange(len(ids))
    print(f"\n{model}\n  all sightings: F1 {f1_of(vectors, ids, cameras, rows):.2f}")
    thinned = [f1_of(vectors, ids, cameras, rows[rng.random(len(rows)) < 2 / 3]) for _ in range(DRAWS)]
    print(f"  a random two thirds: F1 {np.mean(thinned):.2f}")
    if options.quick:
        return

    shares = []
    for _ in range(DRAWS):
        known = np.isin(ids, rng.permutation(np.unique(ids))[: len(set(ids)) * 2 // 3])
        shares.append(false_matches(filled(vectors, cameras, rows[known]), vectors[~known], cameras[~known]))
    print_rates(shares)

    if files := sorted(options.source.absolute().parent.glob("turntable/*/*.jpg")):
        files = [file for file in files if int(file.stem) % 60 == 0]
        vectors, cars, views = (
            embedder.embed(files),
            [file.parent.name for file in files],
            [file.stem for file in files],
        )
        scores = [f1_of(vectors, cars, views, rng.permutation(len(files))[:50]) for _ in range(DRAWS)]
        print(f"  50 random views of the turntable, 60 degrees apart: F1 {np.mean(scores):.2f}")


def at_scale(count: int, each: int, options: Options) -> None:
    """Vehicles of 200 kinds, each seen so many times by ten cameras, over a week."""
    rng, path = np.random.default_rng(0), options.scratch / f"{count}-{each}"
    normal = lambda rows: rng.standard_normal((rows, 768), np.float32)  # noqa: E731
    vehicles = normal(200)[rng.integers(200, size=count // each)] + normal(count // each)
    ids, cameras = rng.integers(len(vehicles), size=count), rng.integers(10, size=count)
    starts = rng.uniform(0, 7 * 86400, count)
    with Gallery(path) as gallery:
        vectors = vehicles[ids] + 0.4 * normal(10)[cameras] + 0.5 * normal(count)
        gallery.add(vectors, map(str, range(count)), cameras, starts, starts + 5)
    print(f"\n{count:,} sightings, about {each} of each vehicle")
    for command in ("calibrate", "--gallery", path), ("vehicles", path, "--json"):
        seconds, peak = launch(TO_FILE + VREID, *command, "--threads", THREADS, folder=options.scratch)
        print(f"  vreid {command[0]:12} {seconds:6.1f} s {peak / 1e9:5.2f} GB", flush=True)
    found = json.loads((options.scratch / "out").read_text())
    groups = [[ids[int(one["key"])] for one in vehicle["sightings"]] for vehicle in found]
    print(f"  F1 {pairwise_f1(groups):.3f}")


def run(options: Options) -> None:
    for model in options.size(("small", "large"), ("small",)):
        on_labelled_crops(model, options)
    for count, each in options.size(((1000, 4), (100_000, 4), (100_000, 50)), ((300, 4),)):
        at_scale(count, each, options)
