"""The commands that use a model: search, embed, eval and demo."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.common import (
    AddCommand,
    add_subset,
    command,
    embed_files,
    embed_named,
    image_files,
    positive,
    printable,
)
from vreid_infer.embedder import Embedder
from vreid_infer.gallery import Gallery, Hits
from vreid_infer.layouts import read_dataset
from vreid_infer.system import require_suffix
from vreid_infer.vector_file import read_vectors, write_vectors

AP_FORMULAS = {"mean": "mean of the precisions at the matches", "trapezoid": "trapezoid area"}


def add_commands(add: AddCommand) -> None:
    parser = _with_model(command(add, "search", search))
    parser.add_argument("queries", nargs="+", type=Path, metavar="QUERY", help="an image or a folder of them")
    parser.add_argument(
        "--gallery",
        required=True,
        type=Path,
        help="a folder of images, a manifest, or a file from `vreid embed`",
    )
    parser.add_argument("-k", type=positive, default=10, help="matches for each query (default: 10)")
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad gallery images and go on")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = _with_model(command(add, "embed", embed))
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="an image or a folder of them")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.npz")
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad images and go on")

    parser = _with_model(command(add, "eval", evaluate))
    parser.add_argument(
        "data", type=Path, help="a manifest, a public benchmark or a folder of vehicle folders"
    )
    add_subset(parser)
    parser.add_argument("--ap", choices=AP_FORMULAS, default="mean", help="average precision (default: mean)")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = _with_model(command(add, "demo", demo))
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.png", help="also draw the ranking")


def search(args: Namespace) -> None:
    """Rank a gallery for each query image."""
    embedder = _embedder(args)
    queries, query_vectors = embed_named(embedder, image_files(args.queries), skip_unreadable=False)
    suffix = "" if args.gallery.is_dir() else args.gallery.suffix.lower()
    if suffix == ".npz":
        keys, vectors = read_vectors(args.gallery, embedder.info)
    elif suffix in (".csv", ".tsv", ".txt"):
        data = read_dataset(args.gallery)
        files = list(dict.fromkeys(sample.path for sample in data.gallery or data.samples()))
        keys, vectors = embed_named(embedder, files, args.skip_unreadable)
    else:
        keys, vectors = embed_named(embedder, image_files([args.gallery]), args.skip_unreadable)
    gallery = Gallery(model=embedder.info)
    gallery.add(vectors, keys)
    _print_hits(queries, gallery.search(query_vectors, args.k), args.json)


def embed(args: Namespace) -> None:
    """Write the vectors of images to a .npz file."""
    require_suffix(args.out, ".npz")
    embedder = _embedder(args)
    keys, vectors = embed_named(embedder, image_files(args.inputs), args.skip_unreadable)
    write_vectors(args.out, keys, vectors, embedder.info)
    print(f"wrote {len(keys)} vectors to {args.out}", file=sys.stderr)


def evaluate(args: Namespace) -> None:
    """Measure mAP and Rank-k on labelled images."""
    data = read_dataset(args.data, args.subset).for_evaluation()
    embedder = _embedder(args)
    metrics = data.score(lambda files: embed_files(embedder, files), args.ap)
    ranks = {k: metrics.rank(k) for k in (1, 5, 10)}
    counts = {"queries": metrics.queries, "skipped": metrics.skipped, "gallery": len(metrics.cmc)}
    if args.json:
        scores = {"mAP": metrics.mAP, **{f"rank{k}": share for k, share in ranks.items()}}
        print(json.dumps({**scores, **counts, "ap": args.ap, "protocol": data.protocol}))
        return
    print(f"mAP {metrics.mAP:.1%}", *(f"Rank-{k} {share:.1%}" for k, share in ranks.items()), sep="  ")
    print("{queries} queries ({skipped} more have no true match), {gallery} gallery images".format(**counts))
    print(f"Protocol: {data.protocol}\nAP: {AP_FORMULAS[args.ap]}")


def demo(args: Namespace) -> None:
    """Draw some vehicles, and find each again from another camera."""
    from vreid_infer.demo import draw_ranking, run_demo

    result = run_demo(_embedder(args))
    _print_hits([f"{key} from camera A" for key in result.queries], result.hits, as_json=False)
    right = sum(found[0] == key for key, found in zip(result.queries, result.hits.keys, strict=True))
    print(f"{right} of {len(result.queries)} found first among {len(result.gallery)} vehicles from camera B")
    if args.out:
        draw_ranking(result, args.out)


def _with_model(parser: ArgumentParser) -> ArgumentParser:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model", type=Path, help="a .onnx, .engine or .safetensors file (default: the bundled model)"
    )
    group.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    group.add_argument("--threads", type=positive, help="cores to use (default: all)")
    return parser


def _embedder(args: Namespace) -> Embedder:
    return Embedder(args.model, args.device, args.threads)


def _print_hits(queries: list[str], hits: Hits, as_json: bool) -> None:
    results = []
    for query, keys, scores in zip(queries, hits.keys, hits.scores.tolist(), strict=True):
        matches = list(zip(keys, scores, strict=True))
        if as_json:
            results.append(
                {"query": query, "matches": [{"key": k, "score": round(s, 6)} for k, s in matches]}
            )
        else:
            lines = (
                f"{rank:4}  {score:6.3f}  {printable(key)}" for rank, (key, score) in enumerate(matches, 1)
            )
            print(printable(query), *lines, sep="\n")
    if as_json:
        print(json.dumps(results))
