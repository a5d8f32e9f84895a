"""`vreid samples`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.printing import tell


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path("samples"), help="(default: samples)")


def run(args: Namespace) -> None:
    """Draw the crops and videos that the docs' examples use."""
    from vreid_infer.reports.samples import NOTE, write_samples

    outcome = "wrote" if write_samples(args.folder) else "kept"
    tell(f"{outcome} {args.folder}; its {NOTE} lists the files")
