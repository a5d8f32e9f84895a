"""The `vreid` command. Results go to standard output, and all else to standard error."""

from vreid_infer.cli.entry import build_parser, main

__all__ = ["build_parser", "main"]
