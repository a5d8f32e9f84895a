"""The commands on folders of JPEG crops, each as a new process, with its peak memory (Linux)."""

import os
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

from benchmarks.calls import network_rate
from benchmarks.options import Options
from benchmarks.scenes import crops
from benchmarks.timing import THREADS

COMMANDS = (  # and whether each embeds every file
    ("index crops -o g", True),
    ("index crops -o g", False),
    ("search crops/0/0.jpg --gallery g", False),
    ("embed crops -o v.npz", True),
    ("search crops/0/0.jpg --gallery v.npz", False),
    ("eval crops", True),
    ("calibrate crops", True),  # its pairs are arbitrary, so no threshold could be stored
)
# Prints its own peak, which the parent could not tell from the one that it passed on.
REPORTING = """
import atexit
atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))
"""
VREID = "import sys; from vreid_infer.cli import main; sys.exit(main())"
TORCHVISION = """
import glob, sys, torch, torchvision
from PIL import Image
from torchvision.transforms.functional import to_tensor
net, files = torchvision.models.resnet18().eval(), glob.glob(sys.argv[1] + "/*/*.jpg")
with torch.inference_mode():
    for at in range(0, len(files), 32):
        net(torch.stack([to_tensor(Image.open(f).resize((128, 128), 2)) for f in files[at : at + 32]]))
"""


def launch(code: str, *arguments: object, folder: Path) -> tuple[float, int]:
    """Seconds and peak bytes."""
    command, start = [sys.executable, "-c", REPORTING + code, *map(str, arguments)], time.perf_counter()
    output = subprocess.check_output(
        command, cwd=folder, env=os.environ | {"OMP_NUM_THREADS": str(THREADS)}, stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - start, 1024 * int(output.split()[-1])


def print_cost(title: str, seconds: float, peak: int, remark: str = "") -> None:
    print(f"  {title[:64]:64} {seconds:8.2f} s {peak / 2**20:6.0f} MiB {remark}", flush=True)


def print_command(line: str, folder: Path) -> None:
    """Run `vreid` with these words in a folder, and print its time and peak memory."""
    print_cost(f"vreid {line}", *launch(VREID, *line.split(), folder=folder))


def run(options: Options) -> None:
    data = options.data
    for count in options.size((100, 2000, 20_000), (100,)):
        folder = options.scratch / str(count)
        for n, sample in zip(range(count), cycle(data.samples())):
            (file := folder / "crops" / str(n // 2) / f"{n}.jpg").parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(sample.path.read_bytes() + b"%d" % n)  # or `index` would know the repeats
        rate = network_rate(crops(data)[: options.size(192, 2)])
        print(f"\n{count:,} files; the network alone takes {count / rate:.2f} s")
        for line, embeds_all in COMMANDS:
            seconds, peak = launch(VREID, *line.split(), "--threads", THREADS, folder=folder)
            share = f"{count / rate / seconds:6.0%} of the network's rate" if embeds_all else ""
            print_cost(f"vreid {line}", seconds, peak, share)
        print_cost("torch and torchvision, ResNet-18 at 128", *launch(TORCHVISION, "crops", folder=folder))
