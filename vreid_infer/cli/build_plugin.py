"""`vreid build-plugin`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--include", type=Path, metavar="DIR", help="TensorRT's headers, if not the system's")
    parser.add_argument("--arch", action="append", metavar="sm_NN", help="default: this machine's GPUs")
    parser.add_argument("--triton", action="store_true", help="build the library that Triton can load")


def run(args: Namespace) -> None:
    """Compile the TensorRT plugin for LFASM's warp, and print where it is."""
    from vreid_infer.backends.cuda.plugin import build_plugin

    print(build_plugin(args.include, args.arch, args.triton))
