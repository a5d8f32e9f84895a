"""A gallery of 100,000 through 20,000 cycles of add, search and remove, beside a busy reader (Linux)."""

import os
import threading
import time
from array import array
from collections import defaultdict
from multiprocessing import get_context
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import numpy as np

from benchmarks.endurance import resident
from benchmarks.options import Options
from vreid_infer import Gallery

DIM, STAGES, READER_THREADS = 512, 10, 2
MAX_LOG, MAX_GROWTH = 128 * 2**20, 0.1


def search_for_ever(path: Path, searches: Synchronized, held: Synchronized) -> None:
    """Its threads overlap, so that there is no moment without a reader."""
    gallery = Gallery(path, threads=1)

    def search(seed: int) -> None:
        rng = np.random.default_rng(seed)
        while True:
            gallery.search(rng.standard_normal(DIM))
            with searches.get_lock():
                searches.value += 1

    for seed in range(READER_THREADS):
        threading.Thread(target=search, args=(seed,), daemon=True).start()
    while True:
        held.value = resident()
        time.sleep(0.1)


class Writer:
    """Half of its removals take the oldest item, and half a random one."""

    def __init__(self, path: Path, size: int) -> None:
        self.rng = np.random.default_rng(0)
        self.gallery = Gallery(path, threads=1)
        self.keys = [f"first {n}" for n in range(size)]
        self.milliseconds: dict[str, array[float]] = defaultdict(lambda: array("d"))
        for start in range(0, size, 5000):
            keys = self.keys[start : start + 5000]
            self.gallery.add(self.rng.standard_normal((len(keys), DIM), np.float32), keys, "north")

    def cycle(self, number: int) -> None:
        vector, key = self.rng.standard_normal(DIM), str(number)
        leaving = self.keys.pop(self.rng.integers(len(self.keys)) if number % 2 else 0)
        self.keys.append(key)
        clock = [time.perf_counter()]
        self.gallery.add(vector, key, "north", time.time())
        clock.append(time.perf_counter())
        hits = self.gallery.search(vector)
        clock.append(time.perf_counter())
        self.gallery.remove(leaving)
        clock.append(time.perf_counter())
        for name, seconds in zip(("add", "search", "remove"), np.diff(clock), strict=True):
            self.milliseconds[name].append(1000 * seconds)
        self.milliseconds["cycle"].append(1000 * (clock[-1] - clock[0]))
        if hits.keys[0][0] != key:
            raise SystemExit("a search missed the item that was just added")


class LogWatcher(threading.Thread):
    """Looks every millisecond, since the log is at its largest in the middle of a call."""

    def __init__(self, path: Path) -> None:
        super().__init__(daemon=True)
        self.log, self.largest, self.done = f"{path}-wal", 0, threading.Event()

    def run(self) -> None:
        while not self.done.wait(0.001):
            self.largest = max(self.largest, os.path.getsize(self.log))


def run(options: Options) -> None:
    path, cycles = options.scratch / "gallery", options.size(20_000, 20) // STAGES
    writer, watcher = Writer(path, options.size(100_000, 1000)), LogWatcher(path)
    context = get_context("spawn")
    searches, reader_holds = context.Value("q", 0), context.Value("q", 0)
    reader = context.Process(target=search_for_ever, args=(path, searches, reader_holds), daemon=True)
    reader.start()
    while not searches.value and reader.is_alive():
        time.sleep(0.1)

    watcher.start()
    held = []
    for stage in range(STAGES):  # the first is the warm-up
        for number in range(stage * cycles, (stage + 1) * cycles):
            writer.cycle(number)
        held.append((resident(), reader_holds.value))
        print(
            f"{(stage + 1) * cycles:6,} cycles, {searches.value:7,} searches by the reader: largest log "
            f"{watcher.largest / 2**20:.1f} MiB, file {path.stat().st_size / 2**20:.0f} MiB, "
            f"writer {held[-1][0] / 2**20:.0f} MiB, reader {held[-1][1] / 2**20:.0f} MiB",
            flush=True,
        )
    watcher.done.set()
    watcher.join()
    for name, times in writer.milliseconds.items():
        p50, p99, slowest = np.percentile(times, [50, 99, 100])
        print(f"{name:8} p50 {p50:6.2f} ms, p99 {p99:6.2f} ms, slowest {slowest:6.0f} ms")

    growth = (np.max(held, 0) / held[0]).max() - 1
    print(f"growth of memory after the warm-up: {growth:.1%}")
    if not reader.is_alive() or {item.key for item in writer.gallery.items()} != set(writer.keys):
        raise SystemExit("the reader failed, or items were lost")
    if watcher.largest >= MAX_LOG or (growth > MAX_GROWTH and not options.quick):
        raise SystemExit("the log or the memory grew")
