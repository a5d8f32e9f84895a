"""Runs the benchmarks, each in a process of its own. Without names, it runs every comparison with a peer."""

import argparse
import os
import subprocess
import sys
import tempfile
from multiprocessing import get_context, set_forkserver_preload
from pathlib import Path

from benchmarks.options import Options
from vreid_infer.reports.machine import describe_machine

WITH_PEERS = (
    "int8",
    "fastreid",
    "named",
    "tracker",
    "calls",
    "commands",
    "retinex",
    "gallery",
    "ranking",
    "video",
)
OTHERS = (
    "endurance",
    "service",
    "limits",
    "training",
    "views",
    "vehicles",
    "day",
    "ablation",
    "host",
    "crowded",
    "upkeep",
    "conversions",
    "merging",
    "tracks",
)


def hold_to_avx2(scratch: Path) -> None:
    """From now on, new processes see a processor with AVX2 and nothing later."""
    library = scratch / "avx2_only.so"
    os.environ.pop("LD_PRELOAD", None)
    source = Path(__file__).with_name("avx2_only.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    os.environ["LD_PRELOAD"] = str(library)
    if subprocess.run([sys.executable, "-c", ""], check=False).returncode:
        sys.exit("--avx2 needs Linux on an x86-64 processor with the flag cpuid_fault")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="labelled crops")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WITH_PEERS + OTHERS)}")
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"), help="keeps the trained models")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that everything runs")
    parser.add_argument("--torchreid", type=Path, help="a folder with its rerank.py and compiled rank_cy")
    parser.add_argument("--fastreid", type=Path, help="a checkout of FastReID")
    parser.add_argument("--video", type=Path, help="traffic from a fixed camera, for boxmot")
    parser.add_argument("--tracks", type=Path, help="one camera's folder from recipes.mine_tracks")
    parser.add_argument("--clips", type=Path, help="a folder for each camera, with a day of its clips")
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 and VNNI from us and the peers")
    args, failed = parser.parse_intermixed_args(), []
    if unknown := set(args.names) - {*WITH_PEERS, *OTHERS}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(describe_machine())
    # A quick run measures nothing, so its processes may share one import of PyTorch.
    processes = get_context("forkserver" if args.quick and not args.avx2 else "spawn")
    set_forkserver_preload(["vreid_infer.train.loop"])
    for name in args.names or WITH_PEERS:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            runs = Path(scratch) if args.quick else args.runs
            options = Options(
                args.data,
                runs,
                Path(scratch),
                args.quick,
                args.torchreid,
                args.fastreid,
                args.video,
                args.tracks,
                args.clips,
            )
            if args.avx2:
                hold_to_avx2(Path(scratch))
            process = processes.Process(target=options.run, args=(name,))
            process.start()
            process.join()
        failed += [name] * bool(process.exitcode)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
