"""`vreid eval`."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from vreid_infer.cli.inputs import embed_files
from vreid_infer.cli.options import add_data_options, add_model_options, open_embedder
from vreid_infer.cli.printing import tell
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.datasets.trained_on import held_out
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.support.files import check_output

AP_FORMULAS = {"mean": "mean of the precisions at the matches", "trapezoid": "trapezoid area"}
RANKS = 1, 5, 10
JSON_FIELDS = "mAP", "mAP_mean", "mAP_trapezoid", "mINP", "auc", "queries", "skipped", "junk", "ap"


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument("--ap", choices=AP_FORMULAS, default="mean", help="average precision (default: mean)")
    parser.add_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--html", type=Path, metavar="OUT.html", help="also write a page with curves and pictures"
    )


def run(args: Namespace) -> None:
    """Measure mAP and Rank-k on labelled images."""
    if args.html:
        check_output(args.html, ".html")
    data = read_dataset(args.data, args.subset)
    embedder = open_embedder(args)
    data = held_out(data, embedder.info)
    query, gallery = data.embed(partial(embed_files, embedder))
    metrics = data.evaluate(query, gallery, args.ap, args.rerank)

    protocol = f"{data.protocol}; re-ranked" if args.rerank else data.protocol
    lines = _lines(metrics, protocol)
    cautions = [f"Caution: {caution}" for caution in data.cautions]
    if args.json:
        print(json.dumps({**_figures(metrics, protocol), "cautions": data.cautions}))
        for caution in cautions:
            tell(caution)
    else:
        print("\n".join([*lines, *cautions]))
    if args.html:
        from vreid_infer.reports.page import write_page
        from vreid_infer.reports.rankings import evaluation_rankings

        rankings = evaluation_rankings(data, query, gallery, args.rerank)
        notes = [*lines, *cautions, "The worst queries come first."]
        write_page(args.html, f"Evaluation of {args.data.name}", notes, rankings, metrics)


def _lines(metrics: Metrics, protocol: str) -> list[str]:
    ranks = "  ".join(f"Rank-{k} {metrics.rank(k):.1%}" for k in RANKS)
    return [
        f"mAP {metrics.mAP:.1%}  {ranks}  mINP {metrics.mINP:.1%}  AUC {metrics.auc:.4f}",
        f"{metrics.queries} queries ({metrics.skipped} more have no true match), "
        f"{len(metrics.cmc)} gallery images, {metrics.junk} ignored pairs",
        f"Protocol: {protocol}",
        f"AP: {AP_FORMULAS[metrics.ap]}",
    ]


def _figures(metrics: Metrics, protocol: str) -> dict[str, object]:
    return {
        **{name: getattr(metrics, name) for name in JSON_FIELDS},
        **{f"rank{k}": metrics.rank(k) for k in RANKS},
        "gallery": len(metrics.cmc),
        "protocol": protocol,
    }
