"""The default thread count beside one thread, while other processes keep the cores busy."""

import subprocess
import sys

from benchmarks.options import Options
from benchmarks.scenes import crops
from benchmarks.timing import THREADS
from vreid_infer import Embedder
from vreid_infer.bench.timing import time_in_turns


def run(options: Options) -> None:
    pool = crops(options.data)
    embedders = {"default": Embedder(device="cpu"), "one thread": Embedder(device="cpu", threads=1)}
    for others in 0, 1, THREADS, 2 * THREADS:
        spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(others)]
        try:
            for count in 1, 4, 16:
                calls = {name: lambda n, e=one, c=count: e.embed(pool[:c]) for name, one in embedders.items()}
                time_in_turns(calls, 1, 10)  # in which the default notices the others
                means = {name: one.mean for name, one in time_in_turns(calls, *options.turns(5, 12)).items()}
                shown = ", ".join(f"{name} {mean:.1f} ms" for name, mean in means.items())
                print(f"{others} busy processes, {count} crops: {shown}", flush=True)
        finally:
            for process in spinning:
                process.kill()
                process.wait()
