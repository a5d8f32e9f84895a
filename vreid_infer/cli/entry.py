"""Reads the command line, and runs the command that it names.

A command is a module with `add_options(parser)` and `run(args)`, whose docstring is the command's help.
"""

import io
import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

from vreid_infer import __version__
from vreid_infer.cli import (
    adapt,
    bench,
    build_plugin,
    calibrate,
    demo,
    doctor,
    embed,
    evaluate,
    explain,
    export,
    gallery,
    import_model,
    index,
    samples,
    search,
    track,
    train,
    vehicles,
)
from vreid_infer.cli.failures import BAD_USAGE, INTERRUPTED, PIPE_CLOSED, explain_failure
from vreid_infer.cli.printing import logging_to_stderr, tell, warnings_as_lines

COMMANDS = {
    "search": search,
    "index": index,
    "track": track,
    "vehicles": vehicles,
    "gallery": gallery,
    "calibrate": calibrate,
    "embed": embed,
    "eval": evaluate,
    "demo": demo,
    "samples": samples,
    "bench": bench,
    "adapt": adapt,
    "train": train,
    "export": export,
    "explain": explain,
    "import": import_model,
    "doctor": doctor,
    "build-plugin": build_plugin,
}


class _Parser(ArgumentParser):
    """Reports bad usage in one line, and gets a command's options only if that command is chosen.

    The options of `train` and `export` come from packages that no other command should load.
    """

    add_options: Callable[[ArgumentParser], None] | None = None

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.add_options:
            self.add_options(self)
            self.add_options = None
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> ArgumentParser:
    """The parser of the whole command line. In its result, `run` is the chosen command's function."""
    parser = _Parser(prog="vreid", description="Vehicle re-identification: train, export, embed and rank.")
    parser.add_argument("--version", action="version", version=f"vreid-infer {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = module.run.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("-v", "--verbose", action="store_true", help="log each step to standard error")
        command.add_options = module.add_options
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own, and return its exit status."""
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings_as_lines(), logging_to_stderr() if args.verbose else nullcontext():
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        tell(f"vreid {args.command}: interrupted")
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("VREID_TRACEBACK"):
            raise
        message, status = explain_failure(error)
        tell(f"vreid {args.command}: {message}")
        return status
    return 0
