"""The calibrate command."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from vreid_infer.backends.loading import model_file
from vreid_infer.cli.common import (
    DATA_HELP,
    AddCommand,
    add_subset,
    command,
    embed_files,
    open_embedder,
    positive,
    with_model,
)
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.embedder import BUNDLED_MODEL
from vreid_infer.models.calibration import Calibration
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.support.files import check_output


def add_commands(add: AddCommand) -> None:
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


def calibrate(args: Namespace) -> None:
    """Find the score that keeps false matches to a chosen rate, so that search can say "no match"."""
    model = model_file(args.model or BUNDLED_MODEL)
    if args.out:
        check_output(args.out, model.suffix.lower())
    data, embedder = read_dataset(args.data, args.subset).for_evaluation(), open_embedder(args)
    if args.gallery and not args.gallery.is_file():
        raise FileNotFoundError(f"{args.gallery}: no such gallery. Create it with `vreid index`.")
    if args.gallery:
        Gallery(args.gallery, embedder.info).close()  # another model's is refused before the work
    metrics = data.score(lambda files: embed_files(embedder, files))
    calibration, size = Calibration.fit(metrics.wrong, args.false_match_rate), len(metrics.cmc)
    if args.out:
        from vreid_infer.export.record import copy_with_record

        copy_with_record(model, args.out, calibration)
    if args.gallery:
        with Gallery(args.gallery, embedder.info) as gallery:
            gallery.calibrate(calibration)
            size = len(gallery)
    size = args.gallery_size or size
    threshold, guessed = calibration.threshold(size), calibration.extrapolates(size)
    found = float(metrics.right[int((threshold + 1) / 2 * len(metrics.right)) :].sum() / metrics.right.sum())
    if args.json:
        figures = {"threshold": threshold, "gallery_size": size, "true_pairs": found, "extrapolated": guessed}
        print(json.dumps(figures))
        return
    print(f"threshold {threshold:.3f} for {args.false_match_rate:.2%} false matches among {size:,} items")
    print(f"{found:.1%} of the true pairs reach it")
    if found < 0.5:
        print("so most vehicles will be missed: accept a higher rate, filter searches, or train a model")
    if guessed:
        print(f"extrapolated: {metrics.wrong.sum():,} wrong pairs are too few to measure so rare a score")
    if not args.out and not args.gallery:
        print("not stored: pass --gallery or -o", file=sys.stderr)
