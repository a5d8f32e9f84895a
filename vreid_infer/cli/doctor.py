"""`vreid doctor`."""

from argparse import ArgumentParser, Namespace

from vreid_infer.support.errors import RunError


def add_options(parser: ArgumentParser) -> None:
    """This command has none of its own."""


def run(args: Namespace) -> None:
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
