"""`vreid search`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import chain
from pathlib import Path

from vreid_infer.cli.inputs import embed_named, image_files, labels_if_any
from vreid_infer.cli.options import add_model_options, moment, open_embedder, positive
from vreid_infer.cli.printing import print_hits
from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.datasets.layouts import MANIFEST_SUFFIXES, list_captures
from vreid_infer.datasets.manifest import Capture
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.vector_file import read_vectors
from vreid_infer.models.record import require_same_model
from vreid_infer.pixels.folders import IMAGE_SUFFIXES
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.hits import Hits
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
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


def run(args: Namespace) -> None:
    """Rank a gallery for each query image."""
    if args.html:
        check_output(args.html, ".html")
    embedder = open_embedder(args, args.gallery if _holds_vectors(args.gallery) else None)
    queries, vectors = embed_named(embedder, image_files(args.queries), skip_unreadable=False)
    if args.pool:
        queries = queries[:1]  # a pooled query goes by its first image
    gallery, samples = _open_gallery(args, embedder)
    with gallery:
        hits = gallery.search(
            vectors,
            args.k,
            cameras=args.camera,
            since=args.since,
            until=args.until,
            pool=args.pool,
            threshold=args.threshold,
            rerank=args.rerank,
        )
        thumbnails = {key: gallery.thumbnail(key) for keys in hits.keys for key in keys} if args.html else {}
    print_hits(queries, hits, args.json)
    if args.html:
        _write_page(args, queries, hits, samples, thumbnails)


def _holds_vectors(source: Path) -> bool:
    """True for a gallery file or a .npz, and false for images."""
    return source.is_file() and source.suffix.lower() not in (*MANIFEST_SUFFIXES, *IMAGE_SUFFIXES)


def _open_gallery(args: Namespace, embedder: Embedder) -> tuple[Gallery, Sequence[Sample]]:
    """The gallery file, or one made in memory from any other source; and whatever labels come with it."""
    source = args.gallery
    suffix = "" if source.is_dir() else source.suffix.lower()
    if _holds_vectors(source) and suffix != ".npz":
        return _open_file(args, embedder), ()

    samples: list[Sample] = []
    captures: dict[str, Capture] = {}
    if suffix == ".npz":
        keys, vectors = read_vectors(source, embedder.info)
    elif suffix in MANIFEST_SUFFIXES:
        listed = list_captures(source)
        data = labels_if_any(source) or Dataset()
        samples = data.samples()
        files = [sample.path for sample in data.gallery] or list(listed)
        captures = {str(file): listed[file] for file in files}
        keys, vectors = embed_named(embedder, files, args.skip_unreadable)
    else:
        keys, vectors = embed_named(embedder, image_files([source]), args.skip_unreadable)
    known = [captures.get(key, Capture()) for key in keys]
    cameras = [capture.camera for capture in known]
    times = [capture.time for capture in known]
    if ((args.since or args.until) and not any(times)) or (args.camera and not any(cameras)):
        raise InputError(
            f"{source}: has no cameras or times to filter by. Make a gallery with `vreid index`."
        )

    gallery = Gallery(model=embedder.info, threads=args.threads)
    storable_keys = [key.encode(errors="backslashreplace").decode() for key in keys]
    gallery.add(vectors, storable_keys, cameras, times)
    return gallery, samples


def _open_file(args: Namespace, embedder: Embedder) -> Gallery:
    """A gallery without a model takes the one that --model names, but not the default for want of one."""
    if args.model:
        return Gallery(args.gallery, embedder.info, threads=args.threads)
    gallery = Gallery(args.gallery, threads=args.threads)
    with gallery.records() as records:
        require_same_model(args.gallery, records.settings.model, embedder.info, records.settings.dim)
    return gallery


def _write_page(
    args: Namespace,
    queries: list[str],
    hits: Hits,
    samples: Sequence[Sample],
    thumbnails: dict[str, bytes | None],
) -> None:
    from vreid_infer.reports.page import write_page
    from vreid_infer.reports.rankings import search_rankings

    vehicles_by_path = {os.path.abspath(sample.path): sample.vehicle for sample in samples}
    vehicles = {name: vehicles_by_path.get(os.path.abspath(name)) for name in chain(queries, *hits.keys)}
    notes = [f"Gallery: {args.gallery}. Scores are cosines."]
    if hits.threshold is not None:
        notes.append(f"Results below the threshold of {hits.threshold:.3f} are faded.")
    rankings = search_rankings(queries, hits, vehicles)
    write_page(args.html, "Search results", notes, rankings, stored=thumbnails.get)


def _end(text: str) -> datetime:
    is_date_alone = len(text) <= len("2026-05-01")
    if is_date_alone:
        return moment(text) + timedelta(days=1, microseconds=-1)
    return moment(text)
