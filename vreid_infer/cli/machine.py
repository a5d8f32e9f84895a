"""The commands about this machine: doctor and build-plugin."""

from argparse import Namespace
from pathlib import Path

from vreid_infer.cli.common import AddCommand, command
from vreid_infer.support.errors import RunError


def add_commands(add: AddCommand) -> None:
    command(add, "doctor", doctor)
    parser = command(add, "build-plugin", build_plugin)
    parser.add_argument("--include", type=Path, metavar="DIR", help="TensorRT's headers, if not the system's")
    parser.add_argument("--arch", action="append", metavar="sm_NN", help="default: this machine's GPUs")


def doctor(args: Namespace) -> None:
    """Show versions and the devices that really work, with a cure for each problem."""
    from vreid_infer.reports.doctor import examine

    problems = 0
    for finding in examine():
        print(f"{finding.subject:22}{finding.text}", flush=True)
        if finding.cure:
            print(f"{'  PROBLEM, to cure it':22}{finding.cure}")
            problems += 1
    if problems:
        raise RunError(f"problems found: {problems}")


def build_plugin(args: Namespace) -> None:
    """Compile the TensorRT plugin for LFASM's warp, and print where it is."""
    from vreid_infer.backends.cuda import plugin

    print(plugin.build_plugin(args.include, args.arch))
