import asyncio
import pickle
import queue
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from vreid_infer import Embedder, ImageError
from vreid_infer.backends import merging
from vreid_infer.models.named import SMALL


def watch(served, before=lambda: None):
    """Records the size of each batch that the network runs."""
    sizes, run = [], served._opened.run
    served._opened.run = lambda batch, alone: sizes.append(len(batch)) or before() or run(batch, alone)
    return sizes


def test_concurrent_calls_share_a_batch_and_a_bad_image_fails_alone(embedder, crops):
    served = Embedder(device="cpu", merge_wait=10)
    sizes, count = watch(served), served._opened.batch_size
    with ThreadPoolExecutor(count + 1) as pool:
        bad, *good = (pool.submit(served.embed, image) for image in (b"junk", *crops[:count]))
    assert isinstance(bad.exception(), ImageError) and sizes == [count]
    np.testing.assert_allclose(
        np.vstack([call.result() for call in good]), embedder.embed(crops[:count]), atol=2e-6
    )


def test_a_call_waits_only_for_as_many_as_were_last_seen(embedder, monkeypatch):
    network = SimpleNamespace(info=embedder.info, device="cpu", batch_size=8, lanes=1, cropper=None)
    network.run = lambda batch, alone: batch
    backend, waits, start = merging.MergingBackend(network, 1, 100), [], merging._Group.__init__
    companions = [0, 0, 0, 2, 0, 0]  # that join each batch while its first call waits

    def start_without_waiting(group):
        def wait(seconds):
            waits.append(not group.ready.is_set())
            for _ in range(companions.pop(0)):
                backend._join(np.zeros(1))

        start(group)
        group.ready.wait = wait

    monkeypatch.setattr(merging._Group, "__init__", start_without_waiting)
    for _ in range(6):
        backend.run(np.zeros(1))
    assert waits == [True, False, False, False, True, False]


def test_from_asyncio_with_calls_of_any_size(embedder, crops):
    served, expected = Embedder(device="cpu", merge_wait=0.005), embedder.embed(crops)

    async def main():
        return await asyncio.gather(
            *(asyncio.to_thread(served.embed, crops[n : n + 1 + n % 9]) for n in range(36))
        )

    for n, rows in enumerate(asyncio.run(main())):
        np.testing.assert_allclose(rows, expected[n : n + 1 + n % 9], atol=2e-6)


def test_the_queue_is_bounded_and_a_failure_does_not_clog_it(crops):
    served, running, release = (
        Embedder(device="cpu", merge_wait=0, merge_queue=1),
        threading.Event(),
        threading.Event(),
    )

    def fail_once():
        if not running.is_set():
            running.set()
            release.wait()
            raise RuntimeError("the network failed")

    watch(served, fail_once)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(served.embed, crops[0])
        running.wait()
        try:
            with pytest.raises(queue.Full):
                served.embed(crops[1])
        finally:
            release.set()
    assert "failed" in str(first.exception()) and served.embed(crops[1]).shape == (1, SMALL.dim)


def test_a_pickle_is_a_reference_to_that_very_model(embedder, crops, exported, tmp_path):
    assert len(stored := pickle.dumps(embedder)) < 300
    assert np.array_equal(pickle.loads(stored).embed(crops[0]), embedder.embed(crops[0]))
    stored = pickle.dumps(Embedder(shutil.copy(SMALL.file, tmp_path / "m.onnx"), "cpu"))
    shutil.copy(exported(), tmp_path / "m.onnx")
    with pytest.raises(ValueError, match="no longer"):
        pickle.loads(stored)


@pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
@pytest.mark.parametrize("kind", ["onnx", "checkpoint"])
def test_after_fork_and_spawn(kind, checkpoint, crops, tmp_path):
    (tmp_path / "script.py").write_text(
        """
import multiprocessing, os, sys, numpy
from vreid_infer import Embedder

if __name__ == "__main__":
    served, files = Embedder(sys.argv[1], "cpu", threads=2), sys.argv[2:]
    expected = served.embed(files)
    if not os.fork():
        sys.exit(not numpy.allclose(served.embed(files), expected, atol=1e-5))
    assert os.wait()[1] == 0
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert numpy.allclose(pool.apply(served.embed, [files]), expected, atol=1e-5)
"""
    )
    model = SMALL.file if kind == "onnx" else checkpoint
    subprocess.run([sys.executable, "script.py", model, *crops[:5]], check=True, timeout=120, cwd=tmp_path)


def test_a_lone_caller_is_never_refused(crops):
    for capacity in 1, 16, 20:
        served = Embedder(device="cpu", threads=4, merge_wait=0.002, merge_queue=capacity)
        assert len(served.embed(crops)) == len(crops)
