"""Several processes change one gallery, while a dictionary keeps what each of them acknowledged."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from vreid_infer import Gallery

EFFORT = int(os.environ.get("VREID_FUZZ_EFFORT", "1"))
DIM = 64
MAX_WORKERS = 4
WHO = st.integers(0, MAX_WORKERS - 1)
HOW_MANY = st.sampled_from([1, 3, 80])


class Process(NamedTuple):
    line: object
    pid: int

    def ask(self, *order):
        self.line.send(order)
        return self.answer()

    def answer(self):
        assert self.line.poll(120)
        return self.line.recv()

    def fork(self, listener):
        self.line.send(("fork",))
        line = listener.accept()
        return Process(line, line.recv())

    def kill(self):
        """True if it had answered its last order."""
        os.kill(self.pid, signal.SIGKILL)
        with self.line, suppress(EOFError, ConnectionError):
            assert self.line.recv() is None
            return True
        return False


class Service(RuleBasedStateMachine):
    def __init__(self, launcher, listener, parent_folder):
        super().__init__()
        self.launcher, self.listener = launcher, listener
        self.folder = Path(tempfile.mkdtemp(dir=parent_folder))
        self.path = self.folder / "cars.gallery"
        self.rng = np.random.default_rng(0)
        self.stored = {}
        self.workers = []
        self.start()

    def worker(self, who):
        return self.workers[who % len(self.workers)]

    def made(self, keys):
        return {key: (self.rng.normal(size=DIM), f"camera {self.rng.integers(5)}") for key in keys}

    def new(self, count):
        return self.made(self.rng.bytes(8).hex() for _ in range(count))

    def some(self, count):
        return self.rng.permutation(sorted(self.stored))[:count].tolist()

    def agrees(self, found, query, stored):
        def cosine(vector):
            return pytest.approx(vector @ query / np.linalg.norm(vector) / np.linalg.norm(query), abs=1e-5)

        return sorted(found) == [(key, stored[key][1], cosine(stored[key][0])) for key in sorted(stored)]

    def holds(self, worker, stored):
        query = self.rng.normal(size=DIM)
        return self.agrees(worker.ask("search", query), query, stored)

    def check_file(self, path):
        worker = self.launcher.fork(self.listener)
        assert worker.ask("open", path) is None and self.holds(worker, self.stored)
        worker.line.close()

    @precondition(lambda self: len(self.workers) < MAX_WORKERS)
    @rule()
    def start(self):
        self.workers.append(self.launcher.fork(self.listener))
        assert self.workers[-1].ask("open", self.path) is None

    @precondition(lambda self: len(self.workers) < MAX_WORKERS)
    @rule(who=WHO)
    def fork(self, who):
        self.workers.append(self.worker(who).fork(self.listener))

    @rule(who=WHO)
    def reopen(self, who):
        assert self.worker(who).ask("open", self.path) is None

    @rule(who=WHO, count=HOW_MANY)
    def add(self, who, count):
        items = self.new(count)
        assert self.worker(who).ask("add", items, False) is None
        self.stored |= items

    @precondition(lambda self: self.stored)
    @rule(who=WHO, count=HOW_MANY)
    def replace(self, who, count):
        items = self.made(self.some(count))
        assert self.worker(who).ask("add", items, True) is None
        self.stored |= items

    @precondition(lambda self: self.stored)
    @rule(who=WHO, count=HOW_MANY)
    def remove(self, who, count):
        keys = self.some(count)
        assert self.worker(who).ask("remove", keys) is None
        self.stored = {key: item for key, item in self.stored.items() if key not in keys}
        content = b"".join(file.read_bytes() for file in self.folder.glob("cars.gallery*"))
        assert not any(key.encode() in content for key in keys)

    @rule(count=HOW_MANY)
    def all_write_at_once(self, count):
        leaving = self.some(len(self.workers))
        for worker in self.workers:
            items = self.new(count)
            worker.line.send(("add", items, False))
            worker.line.send(("remove", leaving[-1:]))
            self.stored |= items
            if leaving:
                del self.stored[leaving.pop()]
        assert all(worker.answer() is None for worker in self.workers * 2)

    @rule(who=WHO)
    def copy(self, who):
        folder = tempfile.mkdtemp(dir=self.folder)
        assert self.worker(who).ask("copy", folder) is None
        self.check_file(Path(folder, self.path.name))

    @rule(who=WHO, count=HOW_MANY, removing=st.booleans(), microseconds=st.integers(0, 4000))
    def kill_during_a_write(self, who, count, removing, microseconds):
        victim = self.worker(who)
        self.workers.remove(victim)
        if removing:
            keys = self.some(count)
            after = {key: item for key, item in self.stored.items() if key not in keys}
            victim.line.send(("remove", keys))
        else:
            items = self.new(count)
            after = self.stored | items
            victim.line.send(("add", items, False))
        time.sleep(microseconds / 1e6)
        acknowledged = victim.kill()
        # A change that was not acknowledged may or may not have happened, but never in part. Timing decides
        # which, so it is made whole here: Hypothesis needs the same state on each run.
        settler = self.launcher.fork(self.listener)
        assert settler.ask("open", self.path) is None and settler.ask("remove", []) is None
        query = np.ones(DIM)
        found = settler.ask("search", query)
        if not self.agrees(found, query, after):
            assert not acknowledged and self.agrees(found, query, self.stored)
            assert settler.ask(*(("remove", keys) if removing else ("add", items, False))) is None
        self.stored = after
        self.workers.append(settler)

    @rule(who=WHO)
    def search(self, who):
        assert self.holds(self.worker(who), self.stored)

    @invariant()
    def the_oldest_process_sees_everything(self):
        assert self.holds(self.workers[0], self.stored)

    def teardown(self):
        for worker in self.workers:
            worker.kill()
        with Gallery(self.path) as gallery:
            assert {item.key for item in gallery.items()} == self.stored.keys()
            assert gallery.cameras() == sorted({camera for _, camera in self.stored.values()})


def test_nothing_acknowledged_is_lost(tmp_path):
    with Listener(family="AF_UNIX") as listener:
        script = Path(__file__).with_name("worker.py")
        with subprocess.Popen([sys.executable, script, listener.address]), listener.accept() as line:
            launcher = Process(line, line.recv())
            run_state_machine_as_test(
                seed(0)(lambda: Service(launcher, listener, tmp_path)),
                settings=settings(
                    max_examples=25 * EFFORT,
                    stateful_step_count=40,
                    deadline=None,
                    database=None,
                    suppress_health_check=list(HealthCheck),
                ),
            )
