"""The commands that use a model: embed, eval and demo."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from vreid_infer.bulk import EmbedFiles, embed_here, embed_on_ray
from vreid_infer.cli.common import (
    DATA_HELP,
    AddCommand,
    add_subset,
    command,
    embed_files,
    embed_named,
    image_files,
    open_embedder,
    print_hits,
    with_model,
)
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.ingest.vector_file import write_vectors
from vreid_infer.support.files import check_output

AP_FORMULAS = {"mean": "mean of the precisions at the matches", "trapezoid": "trapezoid area"}


def add_commands(add: AddCommand) -> None:
    parser = with_model(command(add, "embed", embed))
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="an image or a folder of them")
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.npz|OUT.parquet")
    parser.add_argument(
        "--ray", action="store_true", help="write Parquet with Ray ($RAY_ADDRESS, or a local one)"
    )
    parser.add_argument("--skip-unreadable", action="store_true", help="list bad images and go on")

    parser = with_model(command(add, "eval", evaluate))
    parser.add_argument("data", type=Path, help=DATA_HELP)
    add_subset(parser)
    parser.add_argument("--ap", choices=AP_FORMULAS, default="mean", help="average precision (default: mean)")
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--html", type=Path, metavar="OUT.html", help="also write a page with curves and pictures"
    )

    parser = with_model(command(add, "demo", demo))
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.png", help="also draw the ranking")


def embed(args: Namespace) -> None:
    """Write the vectors of images to a .npz file, or to a folder of Parquet."""
    if args.ray:
        check_output(args.out, ".parquet")
        return embed_on_ray(image_files(args.inputs), args.out, args.model, args.threads)
    if args.out.suffix.lower() == ".parquet":
        return embed_here(
            image_files(args.inputs), args.out, EmbedFiles(args.model, args.device, args.threads)
        )
    check_output(args.out, ".npz")
    embedder = open_embedder(args)
    keys, vectors = embed_named(embedder, image_files(args.inputs), args.skip_unreadable)
    write_vectors(args.out, keys, vectors, embedder.info)
    print(f"wrote {len(keys)} vectors to {args.out}", file=sys.stderr)


def evaluate(args: Namespace) -> None:
    """Measure mAP and Rank-k on labelled images."""
    if args.html:
        check_output(args.html, ".html")
    data, embedder = read_dataset(args.data, args.subset).for_evaluation(), open_embedder(args)
    vectors = data.embed(lambda files: embed_files(embedder, files))
    metrics = data.evaluate(*vectors, args.ap, args.rerank)
    ranks = {k: metrics.rank(k) for k in (1, 5, 10)}
    protocol = data.protocol + ("; re-ranked" if args.rerank else "")
    lines = [
        f"mAP {metrics.mAP:.1%}  {'  '.join(f'Rank-{k} {share:.1%}' for k, share in ranks.items())}"
        f"  mINP {metrics.mINP:.1%}  AUC {metrics.auc:.4f}",
        f"{metrics.queries} queries ({metrics.skipped} more have no true match), "
        f"{len(metrics.cmc)} gallery images, {metrics.junk} ignored pairs",
        f"Protocol: {protocol}",
        f"AP: {AP_FORMULAS[args.ap]}",
    ]
    names = "mAP", "mAP_mean", "mAP_trapezoid", "mINP", "auc", "queries", "skipped", "junk", "ap"
    figures = {name: getattr(metrics, name) for name in names}
    figures |= {f"rank{k}": share for k, share in ranks.items()}
    figures |= {"gallery": len(metrics.cmc), "protocol": protocol}
    print(json.dumps(figures) if args.json else "\n".join(lines))
    if args.html:
        from vreid_infer.reports.page import evaluation_rankings, write_report

        rows = evaluation_rankings(data, *vectors, args.rerank)
        notes = [*lines, "The worst queries come first."]
        write_report(args.html, f"Evaluation of {args.data.name}", notes, rows, metrics)


def demo(args: Namespace) -> None:
    """Draw some vehicles, and find each again from another camera."""
    from vreid_infer.reports.demo import draw_ranking, run_demo

    if args.out:
        check_output(args.out, ".png")
    result = run_demo(open_embedder(args))
    print_hits([f"{key} from camera A" for key in result.queries], result.hits, as_json=False)
    right = sum(found[0] == key for key, found in zip(result.queries, result.hits.keys, strict=True))
    print(f"{right} of {len(result.queries)} found first among {len(result.gallery)} vehicles from camera B")
    if args.out:
        draw_ranking(result, args.out)
