import json
import shlex
import time
from dataclasses import astuple, replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from vreid_infer import Embedder
from vreid_infer.bench import stages, sweep, timing
from vreid_infer.bench.fresh import Footprint
from vreid_infer.bench.results import Agreement, Report, Result
from vreid_infer.bench.stages import Requests, Split
from vreid_infer.bench.timing import Latency, time_in_turns
from vreid_infer.bench.variants import Variant
from vreid_infer.models.named import SMALL

sdlau_only = pytest.mark.parametrize("checkpoint", ["sdlau"], indirect=True)
BRIEFLY = "--seconds", 0.1, "--gallery-size", 50


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when the test says so."""
    fake = SimpleNamespace(now=0.0, sleep=time.sleep)
    fake.perf_counter = lambda: fake.now
    for module in timing, stages:
        monkeypatch.setattr(module, "time", fake)
    return fake


def test_candidates_warm_up_take_turns_and_rotate(clock):
    calls = []

    def call(name, n):
        calls.append(f"{name}{n}")
        clock.now += 100 if n < 0 else (n + 1) / 1000

    times = time_in_turns({name: lambda n, name=name: call(name, n) for name in "ab"}, rounds=2, burst=2)
    assert " ".join(calls) == "a-1 a0 a1 b-1 b0 b1 a-1 a2 a3 b-1 b2 b3"
    assert astuple(times["a"]) == pytest.approx((2, 4, 4, 2.5, 4))
    hundred = time_in_turns({"c": lambda n: call("c", n)}, rounds=1, seconds=105)["c"]
    assert astuple(hundred) == pytest.approx((50, 95, 99, 50.5, 100))


def test_each_stage_gets_its_own_time(clock, embedder, crops):
    def passing(seconds, result):
        clock.now += seconds
        return result

    seen = []
    backend = SimpleNamespace(info=embedder.info, device="cpu", batch_size=8, lanes=1, cropper=None)
    backend.run = lambda batch, alone: passing(
        0.02, seen.append(batch.copy()) or np.eye(len(batch), SMALL.dim, dtype="f4")
    )
    gallery = SimpleNamespace(search=lambda vectors, k: passing(0.003, None))
    requests = Requests(backend, [crop.read_bytes() for crop in crops[:6]], 2, gallery)
    latency = time_in_turns({"": lambda n: passing(0.01, requests(n))}, rounds=1, burst=3)[""]
    assert astuple(requests.split(latency, (2, 1), 5)) == pytest.approx((4, 2, 5, 15, 3, 4))
    assert len({image.tobytes() for batch in seen[1:] for image in batch}) == 6


def test_the_best_setting_keeps_the_budget_and_agrees():
    def result(batch, p95, passes=True):
        latency, agreement = Latency(p95 / 2, p95, p95, p95 / 2, 100), Agreement(0.9, 0.9, passes)
        variant = Variant("onnxruntime", "cpu", "int8")
        return Result(variant, 1, batch, latency, Split(*range(6)), agreement, 0.2, 100, None, None)

    report = Report(
        {}, {}, "", 1, [result(1, 4), result(4, 10), result(16, 30), result(64, 9, False)], {}, None
    )
    best = [replace(report, budget_ms=budget).best for budget in (None, 30, 29, 9, 3)]
    assert [one and one.batch for one in best] == [16, 16, 4, 1, None]


def test_the_default_model_is_timed_as_it_is_served(vreid):
    arguments = "--batch", 2, "--threads", 1, "--device", "cpu", "--json", *BRIEFLY
    fp32, int8 = json.loads(vreid("bench", *arguments).out)["results"]
    assert fp32["export"] == "vreid export -o best.onnx --precision fp32"
    assert int8["export"] is None and int8["agreement"]["passes"]


def test_a_model_in_floats(vreid, tmp_path):
    arguments = "--batch", "3,1", "--threads", "1,2", "--device", "cpu", "--budget", 9999, *BRIEFLY
    table = vreid("bench", "small-1", *arguments, "-o", "out.json", "--plot", "out.png").out
    report = json.loads((tmp_path / "out.json").read_text())
    settings = [(row["precision"], row["threads"], row["batch"]) for row in report["results"]]
    assert settings == [(p, t, b) for p in ("fp32", "int8") for t in (1, 2) for b in (1, 3)]
    for row in report["results"]:
        latency, agreement = row["latency_ms"], row["agreement"]
        assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"] and f"{latency['p50']:.2f}" in table
        assert agreement["passes"] and (agreement["mean"] > 0.99999) == (row["precision"] == "fp32")
        assert row["split_ms"]["transfer"] == 0 < row["split_ms"]["network"] <= latency["p99"]
        assert row["cold_start_s"] > 0 and 20 < row["peak_memory_mib"] < 1000
    assert "calibrated on drawings" in table and "--precision int8" not in table
    assert report["best"] == max(report["results"][:4], key=lambda row: row["images_per_second"])
    assert report["machine"]["versions"]["numpy"] == np.__version__ and report["machine"]["cpu"] in table
    assert Image.open("out.png").width > 900


@sdlau_only
@pytest.mark.lengthy
def test_a_checkpoint_and_the_command_that_it_suggests(vreid, checkpoint, vehicles):
    arguments = "--batch", 2, "--threads", 2, "--device", "cpu", "--data", vehicles, "--json", *BRIEFLY
    fp32, int8, torch = json.loads(vreid("bench", checkpoint.parent, *arguments).out)["results"]
    assert [row["backend"] for row in (fp32, int8, torch)] == ["onnxruntime", "onnxruntime", "pytorch"]
    assert torch["export"] is None and torch["peak_memory_mib"] > fp32["peak_memory_mib"]
    vreid(*shlex.split(int8["export"].replace("DATA", str(vehicles)))[1:])
    assert Embedder("best.onnx", "cpu").info.precision == "int8"

    (alone,) = json.loads(vreid("bench", "best.onnx", *arguments).out)["results"]
    (compared,) = json.loads(vreid("bench", "best.onnx", "--reference", checkpoint, *arguments).out)[
        "results"
    ]
    assert alone["agreement"] is None and 0.98 < compared["agreement"]["mean"] < 0.99999
    assert "FP32 export" in vreid("bench", "--reference", checkpoint, status=1).err


def test_a_variant_that_cannot_run_is_named(vreid, vehicles):
    arguments = "--batch", 1, "--threads", 1, "--budget", 1e-6, "--data", vehicles / "000", *BRIEFLY
    table = vreid("bench", "small-1", "--device", "cpu,cuda:99", "--precision", "fp32,int8", *arguments).out
    assert "Skipped onnxruntime cpu int8: INT8 needs" in table and "Skipped onnxruntime cuda:99 fp32" in table
    assert "No setting" in table.splitlines()[-1]


@sdlau_only
@pytest.mark.lengthy
def test_engines_on_the_stand_in(fake_gpu, exported, crops, monkeypatch):
    monkeypatch.setattr(sweep, "measure_footprint", lambda *given: Footprint(1.0, [2.0, 2.0], [3.0, 3.0]))
    options = dict(batches=[1, 5], gallery_size=20, seconds=0.1, crops=crops)
    report = sweep.bench(exported(), backends=["tensorrt"], **options)
    assert [str(result.variant) for result in report.results[::2]] == [
        f"tensorrt cuda:0 {p}" for p in ("fp32", "fp16", "int8")
    ]
    assert all(result.split_ms.transfer > 0 and result.agreement.mean > 0.98 for result in report.results)
    assert report.machine["gpus"] == ["Fake GPU (sm_87)"] and "2+3" in "".join(report.lines())


@pytest.mark.gpu
@sdlau_only
def test_on_a_gpu(checkpoint):
    report = sweep.bench(checkpoint, backends=["pytorch"], devices=["cuda"], batches=[1, 16], seconds=1)
    assert not report.skipped
    for result in report.results:
        assert result.agreement.passes and result.gpu_memory_mib > 0 and result.split_ms.transfer > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--batch 5000", "up to 1,024"),
        ("--seconds nan", "seconds"),
        ("--budget -1", "budget"),
        ("--backend pytorch", "needs a checkpoint"),
        ("--precision int4", "int8"),
        ("--plot model.onnx", ".png"),
    ],
)
def test_mistakes_are_refused_before_any_work(vreid, arguments, cause):
    out, err = vreid("bench", *arguments.split(), status=1)
    assert not out and cause in err and len(err.splitlines()) == 1
