"""The search command."""

import os
from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from vreid_infer.cli.common import (
    MANIFEST_SUFFIXES,
    AddCommand,
    command,
    embed_named,
    image_files,
    moment,
    open_embedder,
    positive,
    print_hits,
    with_model,
)
from vreid_infer.datasets.dataset import Sample
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.vector_file import read_vectors
from vreid_infer.pixels.images import SUFFIXES
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output


def add_commands(add: AddCommand) -> None:
    parser = with_model(command(add, "search", search))
    parser.add_argument("queries", nargs="+", type=Path, metavar="QUERY", help="an image or a folder of them")
    parser.add_argument(
        "--gallery", required=True, type=Path, help="a gallery file, folder, manifest or .npz"
    )
    parser.add_argument("-k", type=positive, default=10, help="matches for each query (default: 10)")
    parser.add_argument("--camera", action="append", help="only this camera's items; may be repeated")
    parser.add_argument("--since", type=moment, metavar="TIME", help="such as 2026-05-01 or 2026-05-01T08:30")
    parser.add_argument("--until", type=_end, metavar="TIME", help="a date alone includes that whole day")
    parser.add_argument("--pool", action="store_true", help="the queries show one vehicle: search once")
    parser.add_argument("--rerank", action="store_true", help="reorder by k-reciprocal distance")
    parser.add_argument(
        "--threshold", type=float, help="the lowest score of a match (default: as calibrated)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad gallery images and go on")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="also write a page with the pictures")


def search(args: Namespace) -> None:
    """Rank a gallery for each query image."""
    if args.html:
        check_output(args.html, ".html")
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
        from vreid_infer.reports.page import rankings, write_report

        labels = {os.path.abspath(sample.path): sample.vehicle for sample in samples}
        names = [*queries, *(key for keys in hits.keys for key in keys)]
        notes = [f"Gallery: {args.gallery}. Scores are cosines."]
        if hits.threshold is not None:
            notes.append(f"Results below the threshold of {hits.threshold:.3f} are faded.")
        rows = rankings(queries, hits, {name: labels.get(os.path.abspath(name)) for name in names})
        write_report(args.html, "Search results", notes, rows, stored=stored.get)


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
        raise InputError(
            f"{source}: has no cameras or times to filter by. Make a gallery with `vreid index`."
        )
    gallery = Gallery(model=embedder.info, threads=args.threads)
    gallery.add(
        vectors, [key.encode(errors="backslashreplace").decode() for key in keys], map(cameras.get, keys)
    )
    return gallery, data.samples() if data else ()


def _end(text: str) -> datetime:
    date_alone = len(text) <= len("2026-05-01")
    return moment(text) + date_alone * timedelta(days=1, microseconds=-1)
