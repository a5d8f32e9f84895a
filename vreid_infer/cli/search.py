"""`vreid search`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from vreid_infer.cli.inputs import embed_named, image_files, labels_if_any
from vreid_infer.cli.options import add_filter_options, add_model_options, open_embedder, positive
from vreid_infer.cli.printing import print_rankings
from vreid_infer.cli.queries import Queries, add_query_options, check_query_options, read_queries
from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.datasets.layouts import MANIFEST_SUFFIXES, list_captures
from vreid_infer.datasets.manifest import Capture
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.vector_file import read_vectors
from vreid_infer.models.record import require_same_model
from vreid_infer.pixels.folders import IMAGE_SUFFIXES
from vreid_infer.pixels.images import ImageInput
from vreid_infer.reports.rankings import Match, Ranking, search_rankings
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_query_options(parser)
    parser.add_argument(
        "--gallery", required=True, type=Path, help="a gallery file, folder, manifest or .npz"
    )
    parser.add_argument("-k", type=positive, default=10, help="matches for each query (default: 10)")
    add_filter_options(parser)
    parser.add_argument("--seen-by", metavar="CAMERA", help="the query's, for a threshold across cameras")
    parser.add_argument("--pool", action="store_true", help="the queries show one vehicle: search once")
    parser.add_argument("--rerank", action="store_true", help="reorder by k-reciprocal distance")
    parser.add_argument(
        "--threshold", type=float, help="the lowest score of a match (default: as calibrated)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad gallery images and go on")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="also write a page with the pictures")


def run(args: Namespace) -> None:
    """Rank a gallery for each query: a crop, a stored item, or a vehicle in a photo or a video."""
    check_query_options(args)
    if args.html:
        check_output(args.html, ".html")
    embedder = cache(partial(open_embedder, args, args.gallery if _holds_vectors(args.gallery) else None))
    gallery, samples = _open_gallery(args, embedder)
    with gallery:
        queries = read_queries(args, gallery, partial(_checked_embedder, args, gallery, embedder))
        rankings = _search(args, gallery, queries)
        print_rankings(rankings, args.json)
        if args.html:
            _write_page(args, gallery, queries, rankings, samples)


def _search(args: Namespace, gallery: Gallery, queries: Queries) -> list[Ranking]:
    """A stored item does not find itself."""
    own_keys = queries.names if queries.are_stored else []
    own_cameras = {sighting.camera for sighting in gallery.sightings(own_keys)}
    hits = gallery.search(
        queries.vectors,
        args.k + len(own_keys),
        cameras=args.camera,
        since=args.since,
        until=args.until,
        seen_by=args.seen_by or (own_cameras.pop() if len(own_cameras) == 1 else None),
        pool=args.pool,
        threshold=args.threshold,
        rerank=args.rerank,
    )
    rankings = []
    for ranking in search_rankings(queries.names[: len(hits.keys)], hits):  # a pooled query goes by its first
        itself = own_keys if args.pool or not own_keys else [ranking.query]
        others = [match for match in ranking.matches if match.key not in itself]
        rankings.append(replace(ranking, matches=others[: args.k]))
    return rankings


def _holds_vectors(source: Path) -> bool:
    """True for a gallery file or a .npz, and false for images."""
    return source.is_file() and source.suffix.lower() not in (*MANIFEST_SUFFIXES, *IMAGE_SUFFIXES)


def _open_gallery(args: Namespace, open_model: Callable[[], Embedder]) -> tuple[Gallery, Sequence[Sample]]:
    """The gallery file, or one made in memory from any other source; and whatever labels come with it."""
    source = args.gallery
    suffix = "" if source.is_dir() else source.suffix.lower()
    if _holds_vectors(source) and suffix != ".npz":
        # A gallery without a model takes the one that --model names, but not the default for want of one.
        return Gallery(source, open_model().info if args.model else None, threads=args.threads), ()

    embedder = open_model()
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
    gallery.add(vectors, map(_storable, keys), cameras, times)
    return gallery, samples


def _checked_embedder(args: Namespace, gallery: Gallery, open_model: Callable[[], Embedder]) -> Embedder:
    embedder = open_model()
    with gallery.records() as records:
        require_same_model(args.gallery, records.settings.model, embedder.info, records.settings.dim)
    return embedder


def _write_page(
    args: Namespace, gallery: Gallery, queries: Queries, rankings: list[Ranking], samples: Sequence[Sample]
) -> None:
    from vreid_infer.reports.page import MAX_MATCHES, MAX_QUERIES, write_page

    vehicles = {os.path.abspath(sample.path): sample.vehicle for sample in samples}

    def in_full(query: str, match: Match) -> Match:
        own, other = (vehicles.get(os.path.abspath(name)) for name in (query, match.key))
        seen = gallery.sightings(match.key)[0] if match.key in gallery else None
        stay = seen.end - seen.start if seen and seen.start is not None and seen.end is not None else None
        return replace(match, right=own == other if own and other else None, stay=stay)

    for ranking in rankings[:MAX_QUERIES]:
        ranking.matches[:MAX_MATCHES] = [in_full(ranking.query, one) for one in ranking.matches[:MAX_MATCHES]]
    notes = [f"Gallery: {args.gallery}. Scores are cosines."]
    if (threshold := rankings[0].threshold) is not None:
        notes.append(f"Results below the threshold of {threshold:.3f} are faded.")

    def stored(key: str) -> ImageInput | None:
        if key in queries.pictures:
            return queries.pictures[key]
        return gallery.thumbnail(_storable(key))

    write_page(args.html, "Search results", notes, rankings, stored=stored)


def _storable(key: str) -> str:
    return key.encode(errors="backslashreplace").decode()
