"""`vreid bench`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vreid_infer.cli.inputs import labels_if_any, typical_crops
from vreid_infer.cli.options import MODEL_HELP, positive
from vreid_infer.cli.printing import tell
from vreid_infer.models.engine_file import companion_of
from vreid_infer.models.formats import BACKENDS
from vreid_infer.models.record import PRECISIONS
from vreid_infer.support.files import check_output, write_file
from vreid_infer.support.text import printable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, nargs="?", help=MODEL_HELP)
    parser.add_argument(
        "--data", type=Path, help="your crops, to time and calibrate on (default: drawn vehicles)"
    )
    parser.add_argument(
        "--budget", type=float, metavar="MS", help="name the best setting with p95 within this"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.json", help="also write the JSON")
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="also draw the results")
    parser.add_argument(
        "--seconds", type=float, default=10.0, help="of timing, shared by all settings (default: 10)"
    )
    parser.add_argument(
        "--gallery-size", type=positive, default=10_000, metavar="N", help="items to rank (default: 10000)"
    )
    parser.add_argument(
        "--reference", type=Path, metavar="MODEL", help="the FP32 source of a finished export"
    )
    sweep = parser.add_argument_group("what to sweep, each as a list with commas")
    for flag, kind, text in (
        ("--backend", str, f"of {', '.join(BACKENDS)} (default: all that need no engine built)"),
        ("--device", str, "of cpu, cuda and cuda:N (default: the CPU and the first GPU)"),
        ("--precision", str, f"of {', '.join(PRECISIONS)} (default: all that each backend has)"),
        ("--batch", positive, "default: 1,4,16, and 64 with a GPU"),
        ("--threads", positive, "default: 1, 4 and all cores"),
    ):
        sweep.add_argument(flag, type=_listed(kind), action="extend", default=[], metavar="A,B", help=text)


def run(args: Namespace) -> None:
    """Measure latency, throughput, memory and agreement with FP32 for each way to serve a model here."""
    from vreid_infer.bench import sweep

    crops = typical_crops(args.data, labels_if_any(args.data)) if args.data else []
    if args.out:
        check_output(args.out, ".json", map(companion_of, filter(None, [args.model, args.reference])))
    if args.plot:
        check_output(args.plot, ".png", crops)
    report = sweep.bench(
        args.model,
        crops=crops,
        backends=args.backend,
        devices=args.device,
        precisions=args.precision,
        batches=args.batch,
        threads=args.threads,
        gallery_size=args.gallery_size,
        seconds=args.seconds,
        budget_ms=args.budget,
        reference=args.reference,
        progress=tell,
    )
    text = json.dumps(report.fields(), indent=1)
    print(text if args.json else "\n".join(map(printable, report.lines())))
    if args.out:
        write_file(args.out, text.encode())
    if args.plot:
        from vreid_infer.bench.plot import draw_report

        draw_report(report, args.plot)


def _listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(part.strip().lower()) for part in text.split(",")]
