"""The `vreid` command. Results go to standard output, and all else to standard error."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from vreid_infer.cli import (
    benchmarking,
    building,
    calibrating,
    importing,
    indexing,
    machine,
    searching,
    serving,
)
from vreid_infer.cli.common import printable

USER_ERRORS = (ValueError, OSError, RuntimeError, ImportError, FloatingPointError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="vreid", description="Vehicle re-identification: train, export, embed and rank.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in searching, indexing, calibrating, serving, benchmarking, building, importing, machine:
        group.add_commands(commands.add_parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(f"vreid {args.command}: interrupted", file=sys.stderr)
        return 130
    except MemoryError:
        print(f"vreid {args.command}: out of memory. Give it less at a time.", file=sys.stderr)
        return 1
    except USER_ERRORS as error:
        if os.environ.get("VREID_TRACEBACK"):
            raise
        print(f"vreid {args.command}: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 1
    return 0
