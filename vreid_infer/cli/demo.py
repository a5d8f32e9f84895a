"""`vreid demo`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.options import add_model_options, open_embedder
from vreid_infer.cli.printing import print_hits
from vreid_infer.support.files import check_output


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("-o", "--out", type=Path, metavar="OUT.png", help="also draw the ranking")


def run(args: Namespace) -> None:
    """Draw some vehicles, and find each again from another camera."""
    from vreid_infer.reports.demo import draw_ranking, run_demo

    if args.out:
        check_output(args.out, ".png")
    demo = run_demo(open_embedder(args))
    print_hits([f"{key} from camera A" for key in demo.queries], demo.hits, as_json=False)
    right = sum(found[0] == key for key, found in zip(demo.queries, demo.hits.keys, strict=True))
    print(f"{right} of {len(demo.queries)} found first among {len(demo.gallery)} vehicles from camera B")
    if args.out:
        draw_ranking(demo, args.out)
