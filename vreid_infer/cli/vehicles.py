"""`vreid vehicles`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.options import add_filter_options, existing_gallery, positive
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import check_output
from vreid_infer.support.text import printable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", type=Path)
    add_filter_options(parser)
    parser.add_argument(
        "--travel",
        nargs=3,
        action="append",
        default=[],
        metavar=("FROM", "TO", "SECONDS"),
        help="the least time between two cameras; may be repeated",
    )
    parser.add_argument(
        "--visit-gap", type=float, default=60, metavar="SECONDS", help="unseen within a visit (default: 60)"
    )
    parser.add_argument("--threads", type=positive, help="cores to use (default: all)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--csv", type=Path, metavar="OUT.csv", help="also write a row for each sighting")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="also write a page with the pictures")


def run(args: Namespace) -> None:
    """Group a gallery's sightings into vehicles, with their visits, dwell times and counts."""
    from vreid_infer.reports import vehicle_tables
    from vreid_infer.retrieval.vehicles.visits import find_vehicles

    for out, suffix in (args.csv, ".csv"), (args.html, ".html"):
        if out:
            check_output(out, suffix, [args.gallery])
    travel = {(origin, goal): _seconds(text) for origin, goal, text in args.travel}
    with existing_gallery(args.gallery) as gallery:
        vehicles = find_vehicles(
            gallery,
            cameras=args.camera,
            since=args.since,
            until=args.until,
            travel=travel,
            visit_gap=args.visit_gap,
            threads=args.threads,
        )
        if args.csv:
            vehicle_tables.write_csv(args.csv, vehicles)
        if args.html:
            from vreid_infer.reports.page import write_vehicles_page

            write_vehicles_page(args.html, f"Gallery: {args.gallery}.", vehicles, gallery.thumbnail)
    if args.json:
        print(json.dumps(list(map(vehicle_tables.as_json, vehicles))))
    else:
        print(*map(printable, vehicle_tables.text_lines(vehicles)), sep="\n")


def _seconds(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"expected --travel FROM TO SECONDS, got {text!r} as the seconds") from None
