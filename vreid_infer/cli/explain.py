"""`vreid explain`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.options import MODEL_HELP
from vreid_infer.models.named import SMALL
from vreid_infer.support.extras import require_extra


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A.jpg")
    parser.add_argument(
        "second", type=Path, nargs="?", metavar="B.jpg", help="adds the correspondences with A"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.png")
    parser.add_argument("--model", type=Path, default=SMALL.name, help=MODEL_HELP)


def run(args: Namespace) -> None:
    """Draw what a model attends to in an image, and which parts of two images correspond."""
    require_extra("train")
    from vreid_infer.train.inference.explain import draw_explanation

    images = [args.first, args.second] if args.second else [args.first]
    draw_explanation(args.model, images, args.out)
