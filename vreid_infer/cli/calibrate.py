"""`vreid calibrate`."""

import json
import math
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vreid_infer.backends.loading import read_info
from vreid_infer.cli.inputs import embed_files, is_gallery, require_one_model
from vreid_infer.cli.options import (
    add_data_options,
    add_model_options,
    moment,
    open_embedder,
    positive,
    require_gallery_file,
)
from vreid_infer.cli.printing import tell
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.datasets.trained_on import held_out
from vreid_infer.ingest.makers import named_maker
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.formats import format_of
from vreid_infer.models.named import model_file
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.metrics import Metrics
from vreid_infer.support.errors import InputError, RunError
from vreid_infer.support.files import check_output, is_among

CURES = "accept a higher rate, filter searches, or train a model"


class _Outcome(NamedTuple):
    """What a calibration means for searches of one size. Its fields are those of the JSON."""

    threshold: float
    gallery_size: int
    true_pairs: float  # the share of them that reach the threshold
    extrapolated: bool


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser, required=False)
    parser.add_argument(
        "--false-match-rate", type=float, default=0.01, metavar="RATE", help="of a search (default: 0.01)"
    )
    parser.add_argument("--gallery", type=Path, help="store the result here; without data, learn from it too")
    parser.add_argument(
        "--since", type=moment, metavar="TIME", help="learn from a gallery's later items only"
    )
    parser.add_argument("-o", "--out", type=Path, metavar="MODEL", help="store it in a copy of the model")
    parser.add_argument(
        "--gallery-size", type=positive, metavar="N", help="that searches cover (default: the gallery's)"
    )
    parser.add_argument("--clear", action="store_true", help="remove the calibration; takes no data")
    parser.add_argument("--overwrite", action="store_true", help="let -o replace its source or another model")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: Namespace) -> None:
    """Find the score that keeps false matches to a chosen rate, so that search can say "no match"."""
    is_clearing = args.clear and not args.data and (args.gallery or args.out)
    if not is_clearing and (args.clear or not (args.data or args.gallery)):
        raise InputError(
            "expected labelled images or a gallery to calibrate on, or --clear with --gallery or -o"
        )
    if args.gallery:
        require_gallery_file(args.gallery)
    has_labels = args.data and not is_gallery(args.data)
    unlabelled = None if args.clear or has_labels else args.data or args.gallery
    if not args.model and (stored := unlabelled or args.gallery):
        args.model = named_maker(stored)
    if args.out:
        _check_copy(args)
    if args.clear:
        _store(args, None)
        tell("the calibration is removed")
    elif unlabelled:
        _calibrate_without_labels(args, unlabelled)
    else:
        _calibrate(args)


def _check_copy(args: Namespace) -> None:
    from vreid_infer.export.stored_record import require_replaceable, would_replace

    model = model_file(args.model)
    check_output(args.out, format_of(model).suffix)
    if not args.overwrite:
        if is_among(args.out, [model]):
            raise would_replace(args.out, "the model that is being read")
        require_replaceable(args.out, read_info(model), recalibrating=True)


def _calibrate(args: Namespace) -> None:
    data = read_dataset(args.data, args.subset)
    embedder = open_embedder(args)
    data = held_out(data, embedder.info)
    size = args.gallery_size
    if args.gallery:
        with Gallery(args.gallery, embedder.info) as gallery:  # another model's is refused before the work
            size = size or len(gallery)

    metrics = data.score(partial(embed_files, embedder))
    calibration = Calibration.fit(metrics.wrong, args.false_match_rate)
    size = len(metrics.cmc) if size is None else size
    outcome = _outcome(calibration, metrics, size)
    is_for_storing = args.out or args.gallery
    if is_for_storing and not outcome.true_pairs:
        raise RunError(
            f"no true pair reaches the threshold of {outcome.threshold:.3f} that {size:,} items need, so no "
            f"search would find a match, and nothing was stored. To cure it, {CURES}; --gallery-size says "
            "how many items a filtered search covers."
        )
    _store(args, calibration)
    if args.json:
        print(json.dumps(outcome._asdict()))
    else:
        _report(outcome, args.false_match_rate, metrics)
        _tell_whether(is_for_storing)


def _calibrate_without_labels(args: Namespace, source: Path) -> None:
    from vreid_infer.retrieval.vehicles.self_calibration import calibrate_itself

    is_for_itself = args.gallery is not None and is_among(args.gallery, [source])
    with Gallery(source) as gallery:
        if args.out:
            gallery.claim_for(read_info(args.model))
        size = len(gallery)
        if args.gallery and not is_for_itself:
            with Gallery(args.gallery) as other:
                require_one_model(other, gallery)
                size = len(other)
        calibration = calibrate_itself(
            gallery, args.false_match_rate, since=args.since, threads=args.threads, store=is_for_itself
        )
    is_for_storing = args.out or args.gallery
    if is_for_itself:
        args.gallery = None  # it is stored there, with the other two thresholds, which `_store` would clear
    _store(args, calibration)
    size = args.gallery_size or size
    threshold = calibration.threshold(size)
    if args.json:
        print(json.dumps({"threshold": threshold, "gallery_size": size}))
    else:
        print(_threshold_line(threshold, args.false_match_rate, size))
        _tell_whether(is_for_storing)


def _threshold_line(threshold: float, rate: float, size: int) -> str:
    return f"threshold {threshold:.3f} for {rate:.2%} false matches among {size:,} items"


def _tell_whether(is_stored: object) -> None:
    tell("stored; --clear removes it" if is_stored else "not stored: pass --gallery or -o")


def _outcome(calibration: Calibration, metrics: Metrics, size: int) -> _Outcome:
    threshold = calibration.threshold(size)
    first_bin_above = math.ceil((threshold + 1) / 2 * len(metrics.right))
    true_pairs = float(metrics.right[first_bin_above:].sum() / metrics.right.sum())
    return _Outcome(threshold, size, true_pairs, calibration.extrapolates(size))


def _report(outcome: _Outcome, rate: float, metrics: Metrics) -> None:
    print(_threshold_line(outcome.threshold, rate, outcome.gallery_size))
    print(f"{outcome.true_pairs:.1%} of the true pairs reach it")
    if outcome.true_pairs < 0.5:
        print(f"so most vehicles will be missed: {CURES}")
    if outcome.extrapolated:
        print(f"extrapolated: {metrics.wrong.sum():,} wrong pairs are too few to measure so rare a score")


def _store(args: Namespace, calibration: Calibration | None) -> None:
    if args.out:
        from vreid_infer.export.stored_record import copy_with_calibration

        copy_with_calibration(model_file(args.model), args.out, calibration)
    if args.gallery:
        with Gallery(args.gallery) as gallery:
            gallery.calibrate(calibration)
