"""Proves a GPU machine offline, in under eight minutes, with whatever backends it has.

Each step is a process of its own, so a failure or a hang costs that step alone.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.gpu.machine import MODELS
from vreid_infer.backends.cuda import driver
from vreid_infer.reports.machine import describe_machine
from vreid_infer.support.cores import thread_count

ROOT = Path(__file__).parents[2]
STEPS = "doctor", "tests", "sanitizer", "warp", *MODELS, "inputs"
LONGEST_STEP_SHARE = 0.4  # of the whole time
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rsf"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--data", type=Path, help="labelled crops to time on (default: drawn vehicles)")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--minutes", type=float, default=7.5, help="when to stop; a small GPU needs more")
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU, against the tests' stand-ins"
    )
    return parser.parse_args()


def own_step(name: str, args: argparse.Namespace, folder: str) -> list[str]:
    command = [sys.executable, "-m", "benchmarks.gpu.step", name, folder]
    command += ["--data", str(args.data.absolute())] if args.data else []
    return command + ["--rehearse"] * args.rehearse


def command_for(step: str, args: argparse.Namespace, folder: str) -> list[str] | str:
    """The step's command, or the reason to skip it."""
    if step == "tests" and args.rehearse:  # nothing would run, but every test and fixture is looked up
        return [*PYTEST, "-n0", "-m", "gpu", "tests/backends", "tests/bench"]
    if step == "tests":
        workers = max(1, min(6, thread_count(None) // 2))
        return [*PYTEST, f"-n{workers}", "-m", "gpu", "tests/backends", "tests/bench"]
    if step != "sanitizer":
        return own_step(step, args, folder)
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not sanitizer or args.rehearse:
        return "it needs a GPU" if sanitizer else "compute-sanitizer is not installed"
    # Without torch's allocator, a read past a tensor is a read past an allocation.
    watched = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", sanitizer, "--report-api-errors=no"]
    kernel_tests = ["tests/backends/test_gpu.py", "-k", "warp_kernel or crop_kernel"]
    return [*watched, "--error-exitcode=1", *PYTEST, "-n0", *kernel_tests]


def start(command: list[str]) -> subprocess.Popen[bytes]:
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    offline.pop("VREID_DOWNLOAD", None)
    return subprocess.Popen(command, cwd=ROOT, env=offline, start_new_session=True)


def outcome(process: subprocess.Popen[bytes], seconds: float) -> str:
    try:
        return "FAILED" if process.wait(seconds) else "ran"
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_steps(args: argparse.Namespace, folder: str) -> dict[str, str]:
    deadline = time.monotonic() + 60 * args.minutes

    def seconds_allowed() -> float:
        return min(deadline - time.monotonic(), LONGEST_STEP_SHARE * 60 * args.minutes)

    # The models are exported while the tests run, and are done before anything is timed.
    exports = {
        model: start(own_step(f"export-{model}", args, folder)) for model in MODELS if model in args.steps
    }
    outcomes = {}
    for step in (step for step in STEPS if step in args.steps):
        while exports and step not in ("doctor", "tests", "sanitizer"):
            model, process = exports.popitem()
            outcomes[f"export of {model}"] = outcome(process, seconds_allowed())
        print(f"\n## {step}", flush=True)
        command, started = command_for(step, args, folder), time.monotonic()
        if isinstance(command, str):
            outcomes[step] = f"skipped: {command}"
        else:
            outcomes[step] = (
                f"{outcome(start(command), seconds_allowed())}, {time.monotonic() - started:.0f} s"
            )
    return outcomes


def main() -> None:
    args, started = parse(), time.monotonic()
    if bool(driver.gpu_count()) == args.rehearse:
        sys.exit(
            "Rehearse on a machine without a GPU."
            if args.rehearse
            else "The driver shows no GPU. Try --rehearse."
        )
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_steps(args, folder)
    print(f"\n## {time.monotonic() - started:.0f} s in all. Each step names what it skipped, above.")
    for step, result in outcomes.items():
        print(f"{step:18}{result}")
    if args.rehearse:
        print("This was a rehearsal: nothing ran on a GPU, and its times mean nothing.")
    sys.exit(any(result.startswith("FAILED") for result in outcomes.values()))


if __name__ == "__main__":
    main()
