"""`vreid calibrate`."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from vreid_infer.cli.inputs import embed_files
from vreid_infer.cli.options import add_data_options, add_model_options, open_embedder, positive
from vreid_infer.cli.printing import tell
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.formats import format_of
from vreid_infer.models.named import model_file
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument(
        "--false-match-rate", type=float, default=0.01, metavar="RATE", help="of a search (default: 0.01)"
    )
    parser.add_argument("--gallery", type=Path, help="store the result in this gallery")
    parser.add_argument("-o", "--out", type=Path, metavar="MODEL", help="store it in a copy of the model")
    parser.add_argument(
        "--gallery-size", type=positive, metavar="N", help="to report for (default: the gallery's)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> None:
    """Find the score that keeps false matches to a chosen rate, so that search can say "no match"."""
    model = model_file(args.model)
    if args.out:
        check_output(args.out, format_of(model).suffix)
    data = read_dataset(args.data, args.subset).for_evaluation()
    embedder = open_embedder(args)
    if args.gallery:
        if not args.gallery.is_file():
            raise FileNotFoundError(f"{args.gallery}: no such gallery. Create it with `vreid index`.")
        Gallery(args.gallery, embedder.info).close()  # another model's is refused before the work

    metrics = data.score(partial(embed_files, embedder))
    calibration = Calibration.fit(metrics.wrong, args.false_match_rate)

    size = len(metrics.cmc)
    if args.out:
        from vreid_infer.export.calibrated_copy import copy_with_calibration

        copy_with_calibration(model, args.out, calibration)
    if args.gallery:
        with Gallery(args.gallery, embedder.info) as gallery:
            gallery.calibrate(calibration)
            size = len(gallery)
    _report(args, calibration, metrics, args.gallery_size or size)


def _report(args: Namespace, calibration: Calibration, metrics: Metrics, size: int) -> None:
    threshold = calibration.threshold(size)
    extrapolated = calibration.extrapolates(size)
    threshold_bin = int((threshold + 1) / 2 * len(metrics.right))
    true_pairs = float(metrics.right[threshold_bin:].sum() / metrics.right.sum())
    if args.json:
        figures = {
            "threshold": threshold,
            "gallery_size": size,
            "true_pairs": true_pairs,
            "extrapolated": extrapolated,
        }
        print(json.dumps(figures))
        return
    print(f"threshold {threshold:.3f} for {args.false_match_rate:.2%} false matches among {size:,} items")
    print(f"{true_pairs:.1%} of the true pairs reach it")
    if true_pairs < 0.5:
        print("so most vehicles will be missed: accept a higher rate, filter searches, or train a model")
    if extrapolated:
        print(f"extrapolated: {metrics.wrong.sum():,} wrong pairs are too few to measure so rare a score")
    if not args.out and not args.gallery:
        tell("not stored: pass --gallery or -o")
