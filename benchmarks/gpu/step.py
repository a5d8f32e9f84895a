"""Runs one step of `python -m benchmarks.gpu` in this process."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.gpu.machine import MODELS, Machine


def run(name: str, machine: Machine) -> None:
    if name == "doctor":
        from vreid_infer.cli.entry import main

        sys.exit(main(["doctor"]) and not machine.stand_ins)  # a rehearsal's PyTorch has no GPU

    from benchmarks.gpu import inputs, models, serving, warp

    if name in MODELS:
        serving.run(name, machine)
    elif name.startswith("export-"):
        models.write(name.removeprefix("export-"), machine)
    else:
        {"warp": warp.run, "inputs": inputs.run}[name](machine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    args, fakes = parser.parse_args(), None
    with ExitStack() as stack:
        if args.rehearse:
            from tests import stand_ins

            kernels = stand_ins.build_host_kernels(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            fakes = stack.enter_context(stand_ins.installed(kernels))
        run(args.name, Machine(args.folder, args.data, fakes))


if __name__ == "__main__":
    main()
