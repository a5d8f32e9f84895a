"""The commands on galleries: search, index and calibrate."""

import json
import os
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from vreid_infer.bulk import index_parquet
from vreid_infer.cli.common import (
    DATA_HELP,
    AddCommand,
    add_subset,
    command,
    embed_files,
    embed_named,
    image_files,
    open_embedder,
    positive,
    print_hits,
    printable,
    with_model,
)
from vreid_infer.dataset import Sample
from vreid_infer.embedder import BUNDLED_MODEL, Embedder
from vreid_infer.images import SUFFIXES
from vreid_infer.indexing import Outcome, index_files, prune
from vreid_infer.layouts import read_dataset, read_listed
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.system import require_suffix
from vreid_infer.thresholds import Calibration
from vreid_infer.vector_file import read_vectors

MANIFEST_SUFFIXES = ".csv", ".tsv", ".txt"


def add_commands(add: AddCommand) -> None:
    parser = with_model(command(add, "search", search))
    parser.add_argument("queries", nargs="+", type=Path, metavar="QUERY", help="an image or a folder of them")
    parser.add_argument(
        "--gallery", required=True, type=Path, help="a gallery file, folder, manifest or .npz"
    )
    parser.add_argument("-k", type=positive, default=10, help="matches for each query (default: 10)")
    parser.add_argument("--camera", action="append", help="only this camera's items; may be repeated")
    parser.add_argument(
        "--since", type=_moment, metavar="TIME", help="such as 2026-05-01 or 2026-05-01T08:30"
    )
    parser.add_argument("--until", type=_end, metavar="TIME", help="a date alone includes that whole day")
    parser.add_argument("--pool", action="store_true", help="the queries show one vehicle: search once")
    parser.add_argument("--rerank", action="store_true", help="reorder by k-reciprocal distance")
    parser.add_argument(
        "--threshold", type=float, help="the lowest score of a match (default: as calibrated)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad gallery images and go on")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="also write a page with the pictures")

    parser = with_model(command(add, "index", index))
    parser.add_argument("source", type=Path, help="a folder of crops, a manifest, a video or Parquet")
    parser.add_argument("--tracks", type=Path, metavar="FILE", help="a video's tracks, as MOTChallenge text")
    parser.add_argument(
        "--start", type=_moment, metavar="TIME", help="of a video (default: from the file's date)"
    )
    parser.add_argument(
        "--first-frame", type=int, choices=(0, 1), default=1, help="as the tracks count (default: 1)"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="GALLERY", help="created or updated")
    parser.add_argument("--camera", help="default: a manifest's cameras, or a video's name")
    parser.add_argument(
        "--prune", action="store_true", help="also remove this folder's items whose files are gone"
    )

    parser = with_model(command(add, "calibrate", calibrate))
    parser.add_argument("data", type=Path, help=DATA_HELP)
    add_subset(parser)
    parser.add_argument(
        "--false-match-rate", type=float, default=0.01, metavar="RATE", help="of a search (default: 0.01)"
    )
    parser.add_argument("--gallery", type=Path, help="store the result in this gallery")
    parser.add_argument("-o", "--out", type=Path, metavar="MODEL", help="store it in a copy of the model")
    parser.add_argument(
        "--gallery-size", type=positive, metavar="N", help="to report for (default: the gallery's)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def search(args: Namespace) -> None:
    """Rank a gallery for each query image."""
    if args.html:
        require_suffix(args.html, ".html")
    embedder = open_embedder(args)
    queries, vectors = embed_named(embedder, image_files(args.queries), skip_unreadable=False)
    gallery, samples = _open_gallery(args, embedder)
    with gallery:
        options = {name: getattr(args, name) for name in ("since", "until", "pool", "rerank", "threshold")}
        hits = gallery.search(vectors, args.k, cameras=args.camera, **options)
        stored = {key: gallery.thumbnail(key) for keys in hits.keys for key in keys} if args.html else {}
    queries = queries[: len(hits.keys)]  # a pooled query goes by its first image
    print_hits(queries, hits, args.json)
    if args.html:
        from vreid_infer.report import rankings, write_report

        labels = {os.path.abspath(sample.path): sample.vehicle for sample in samples}
        names = [*queries, *(key for keys in hits.keys for key in keys)]
        notes = [f"Gallery: {args.gallery}. Scores are cosines."]
        if hits.threshold is not None:
            notes.append(f"Results below the threshold of {hits.threshold:.3f} are faded.")
        rows = rankings(queries, hits, {name: labels.get(os.path.abspath(name)) for name in names})
        write_report(args.html, "Search results", notes, rows, stored=stored.get)


def index(args: Namespace) -> None:
    """Add images, a video's tracks or Parquet to a gallery. Run it again to resume or update."""
    if not args.source.exists():
        raise FileNotFoundError(f"{args.source}: no such file or folder")
    embedder = open_embedder(args)
    work = _indexing(args, embedder)
    with Gallery(args.out, embedder.info) as gallery:
        outcome = work(gallery)
        for path in outcome.unreadable:
            print(f"skipped, unreadable: {printable(str(path))}", file=sys.stderr)
        removed = prune(gallery, args.source) if args.prune else 0
        print(
            f"{outcome.added} added, {outcome.replaced} replaced, {outcome.unchanged} unchanged, "
            f"{len(outcome.unreadable)} unreadable, {removed} removed; the gallery holds {len(gallery)}"
        )


def _indexing(args: Namespace, embedder: Embedder) -> Callable[[Gallery], Outcome]:
    """The work for this kind of source. A source that is of no kind fails here, before a gallery is made."""
    from tqdm import tqdm

    source, suffix = args.source, args.source.suffix.lower()
    if suffix == ".parquet":
        return lambda gallery: index_parquet(gallery, source, embedder.info, args.camera)

    def tracks(gallery: Gallery) -> Outcome:
        from vreid_infer.video import index_video

        with tqdm(desc="index", unit="frame", disable=None) as bar:
            start = args.start and args.start.timestamp()
            return index_video(
                gallery, embedder, source, args.tracks, args.camera, start, args.first_frame, bar.update
            )

    if args.tracks:
        return tracks
    if source.is_file() and suffix not in MANIFEST_SUFFIXES:
        raise ValueError(f"{source}: expected a folder, a manifest or Parquet. For a video, pass --tracks.")
    data = read_listed(source)
    files = {sample.path: args.camera or sample.camera for sample in data.samples()} if data else {}
    if source.is_dir():
        files = dict.fromkeys(image_files([source]), args.camera) | files

    def images(gallery: Gallery) -> Outcome:
        with tqdm(total=len(files), desc="index", unit="image", disable=None) as bar:
            return index_files(gallery, embedder, files, bar.update)

    return images


def calibrate(args: Namespace) -> None:
    """Find the score that keeps false matches to a chosen rate, so that search can say "no match"."""
    data, embedder = read_dataset(args.data, args.subset).for_evaluation(), open_embedder(args)
    if args.gallery and not args.gallery.is_file():
        raise FileNotFoundError(f"{args.gallery}: no such gallery. Create it with `vreid index`.")
    metrics = data.score(lambda files: embed_files(embedder, files))
    calibration, size = Calibration.fit(metrics.wrong, args.false_match_rate), len(metrics.cmc)
    if args.out:
        from vreid_infer.export.record import copy_with_record

        copy_with_record(args.model or BUNDLED_MODEL, args.out, calibration)
    if args.gallery:
        with Gallery(args.gallery, embedder.info) as gallery:
            gallery.calibrate(calibration)
            size = len(gallery)
    size = args.gallery_size or size
    threshold, guessed = calibration.threshold(size), calibration.extrapolates(size)
    found = float(metrics.right[int((threshold + 1) / 2 * len(metrics.right)) :].sum() / metrics.right.sum())
    if args.json:
        print(
            json.dumps(
                {"threshold": threshold, "gallery_size": size, "true_pairs": found, "extrapolated": guessed}
            )
        )
        return
    print(f"threshold {threshold:.3f} for {args.false_match_rate:.2%} false matches among {size:,} items")
    print(f"{found:.1%} of the true pairs reach it")
    if found < 0.5:
        print("so most vehicles will be missed: accept a higher rate, filter searches, or train a model")
    if guessed:
        print(f"extrapolated: {metrics.wrong.sum():,} wrong pairs are too few to measure so rare a score")
    if not args.out and not args.gallery:
        print("not stored: pass --gallery or -o", file=sys.stderr)


def _open_gallery(args: Namespace, embedder: Embedder) -> tuple[Gallery, Sequence[Sample]]:
    """The gallery, and whatever labels come with it."""
    source, suffix = args.gallery, "" if args.gallery.is_dir() else args.gallery.suffix.lower()
    if source.is_file() and suffix not in (".npz", *MANIFEST_SUFFIXES, *SUFFIXES):
        return Gallery(source, embedder.info, threads=args.threads), ()
    data = read_dataset(source) if suffix in MANIFEST_SUFFIXES else None
    cameras = {str(sample.path): sample.camera for sample in data.gallery or data.samples()} if data else {}
    if suffix == ".npz":
        keys, vectors = read_vectors(source, embedder.info)
    else:
        keys, vectors = embed_named(
            embedder, [*map(Path, cameras)] or image_files([source]), args.skip_unreadable
        )
    if args.since or args.until or (args.camera and not data):
        raise ValueError(
            f"{source}: has no cameras or times to filter by. Make a gallery with `vreid index`."
        )
    gallery = Gallery(model=embedder.info, threads=args.threads)
    gallery.add(
        vectors, [key.encode(errors="backslashreplace").decode() for key in keys], map(cameras.get, keys)
    )
    return gallery, data.samples() if data else ()


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(
            f"expected a time such as 2026-05-01 or 2026-05-01T08:30, got {text!r}"
        ) from None


def _end(text: str) -> datetime:
    return _moment(text) + (
        timedelta(days=1, microseconds=-1) if len(text) <= len("2026-05-01") else timedelta()
    )
