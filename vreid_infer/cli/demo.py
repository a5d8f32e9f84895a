"""`vreid demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.options import add_model_options, open_embedder
from vreid_infer.cli.printing import print_rankings
from vreid_infer.embedder import Embedder
from vreid_infer.reports.rankings import search_rankings
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.png", help="also draw the ranking")
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="also write the vehicles' page")


def run(args: Namespace) -> None:
    """Draw some vehicles and find each again; then follow two drawn cameras from frames to vehicles."""
    for out, suffix in (args.out, ".png"), (args.html, ".html"):
        if out:
            check_output(out, suffix)
    embedder = open_embedder(args)
    _match_crops(embedder, args.out)
    _follow_cameras(embedder, args.html)


def _match_crops(embedder: Embedder, out: Path | None) -> None:
    from vreid_infer.reports.demo import draw_ranking, run_demo

    demo = run_demo(embedder)
    print_rankings(
        search_rankings([f"{key} from camera A" for key in demo.queries], demo.hits), as_json=False
    )
    right = sum(found[0] == key for key, found in zip(demo.queries, demo.hits.keys, strict=True))
    print(f"{right} of {len(demo.queries)} found first among {len(demo.gallery)} vehicles from camera B")
    if out:
        draw_ranking(demo, out)


def _follow_cameras(embedder: Embedder, page: Path | None) -> None:
    from vreid_infer.reports.page import write_vehicles_page
    from vreid_infer.reports.street import CAMERAS, watch_the_street
    from vreid_infer.reports.vehicle_tables import text_lines
    from vreid_infer.retrieval.vehicles.visits import find_vehicles

    north, south = (set(camera.vehicles) for camera in CAMERAS)
    story = f"Two drawn cameras film {len(north | south)} vehicles, of which {len(north & south)} pass both."
    print(f"\n{story} Their frames are tracked, stored and grouped:\n")
    with watch_the_street(embedder) as gallery:
        vehicles = find_vehicles(gallery)
        print(*text_lines(vehicles), sep="\n")
        if page:
            write_vehicles_page(page, story, vehicles, gallery.thumbnail)
