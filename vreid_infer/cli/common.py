"""What the commands share."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from vreid_infer.backends.pipeline import collect
from vreid_infer.datasets.layouts import read_listed
from vreid_infer.embedder import Embedder, OnError
from vreid_infer.pixels.images import find_images
from vreid_infer.retrieval.gallery import Hits
from vreid_infer.support.arrays import Vectors
from vreid_infer.support.errors import InputError
from vreid_infer.support.system import format_time

AddCommand = Callable[..., argparse.ArgumentParser]
DATA_HELP = "a manifest, a public benchmark or a folder of vehicle folders"
MANIFEST_SUFFIXES = ".csv", ".tsv", ".txt"
PROGRESS_FROM = 500  # images


def command(add: AddCommand, name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    """A sub-command that its function's docstring describes."""
    parser = add(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_subset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--subset", help="a public benchmark's test set, such as 1600, large or VD2-medium")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a time such as 2026-05-01 or 2026-05-01T08:30, got {text!r}"
        ) from None


def printable(text: str) -> str:
    """Escapes control characters, so that a file name cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def image_files(inputs: Iterable[Path]) -> list[Path]:
    """The files that are named, and the images below the folders that are named, each once."""
    files = []
    for path in inputs:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: expected a folder with images, but found none")
        files += found
    return list(dict.fromkeys(files))


def typical_crops(source: Path) -> list[Path]:
    """A data set's training images, or else all of them."""
    data = read_listed(source)
    listed = data and ([*data.train, *data.unsplit] or data.samples())
    return [sample.path for sample in listed] if listed else image_files([source])


def embed_files(embedder: Embedder, files: Sequence[Path], on_error: OnError = "raise") -> Vectors:
    def blocks() -> Iterator[Vectors]:
        with progress_bar("embed", "image", len(files)) as advance:
            for block in embedder.embed_stream(files, on_error=on_error):
                advance(len(block))
                yield block

    return collect(blocks(), embedder.info.dim)


def embed_named(
    embedder: Embedder, files: Sequence[Path], skip_unreadable: bool
) -> tuple[list[str], Vectors]:
    """The names and vectors of the files. Any that are skipped are listed on standard error."""
    vectors = embed_files(embedder, files, "nan" if skip_unreadable else "raise")
    good = np.isfinite(vectors[:, 0])
    for row in np.flatnonzero(~good).tolist():
        print(f"skipped, unreadable: {printable(str(files[row]))}", file=sys.stderr)
    if not good.any():
        raise InputError(f"none of the {len(files)} images could be read")
    names = [str(file) for file, read in zip(files, good, strict=True) if read]
    return names, vectors if good.all() else vectors[good]


@contextmanager
def progress_bar(name: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], object]]:
    """Shown on a terminal, for work that is long enough to watch."""
    if not sys.stderr.isatty() or (total is not None and total < PROGRESS_FROM):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=name, unit=unit, leave=False) as bar:
        yield bar.update


def with_model(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model", type=Path, help="a model file or a training run's folder (default: the bundled model)"
    )
    group.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    group.add_argument("--threads", type=positive, help="cores to use (default: all)")
    return parser


def open_embedder(args: argparse.Namespace) -> Embedder:
    return Embedder(args.model, args.device, args.threads)


def _seen(camera: str | None, time: float | None) -> str:
    return "".join(f"  {part}" for part in (camera, None if time is None else format_time(time)) if part)


def print_hits(queries: Sequence[str], hits: Hits, as_json: bool) -> None:
    """With a threshold, text shows only what reaches it, and JSON says which results do."""
    results = []
    for q, query in enumerate(queries):
        columns = zip(hits.keys[q], hits.scores[q].tolist(), hits.cameras[q], hits.times[q], strict=True)
        found: list[dict[str, Any]] = [
            {"key": key, "score": score, "camera": camera, "time": time}
            for key, score, camera, time in columns
        ]
        for one in found:
            one["accepted"] = None if hits.threshold is None else one["score"] >= hits.threshold
        results.append({"query": query, "threshold": hits.threshold, "matches": found})
        if not as_json:
            lines = [
                f"{rank:4}  {one['score']:6.3f}  {printable(one['key'] + _seen(one['camera'], one['time']))}"
                for rank, one in enumerate(found, 1)
                if one["accepted"] is not False
            ]
            best = f" (best score {found[0]['score']:.3f})" if found else ""
            print(printable(query), *lines or [f"      no match{best}"], sep="\n")
    if as_json:
        print(json.dumps(results))
