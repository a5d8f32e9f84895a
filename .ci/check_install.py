"""Checks a base install, from outside the checkout: its files, and the commands from export to search."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from vreid_infer import read_dataset

vreid = Path(sys.executable).with_name("vreid")
files = {str(file) for file in importlib.metadata.files("vreid-infer") or ()}
assert not importlib.util.find_spec("torch"), "the base install brought torch"
assert not importlib.util.find_spec("cv2"), "the base install brought OpenCV"
assert all(name.startswith(("vreid_infer", "../")) for name in files), "files outside the package"
assert {
    f"vreid_infer/{name}" for name in ("py.typed", "train/loop.py", "export/convert.py", "csrc/plugin.cu")
} <= files


def output(*arguments: object) -> bytes:
    return subprocess.check_output([vreid, *map(str, arguments)])


assert output("--version").split()[-1].decode() == importlib.metadata.version("vreid-infer")
output("demo", "--html", "demo.html")
report = json.loads(output("bench", "--seconds", 1, "--json", "--plot", "bench.png"))
assert {result["precision"] for result in report["results"]} >= {"fp32", "int8"} and not report["skipped"]

# Three processes need large at once, and none has it yet the first time that this runs.
first_vector = (
    "import vreid_infer, numpy; print(vreid_infer.Embedder('large').embed(numpy.zeros((9, 9), 'u1')))"
)
racing = [subprocess.Popen([sys.executable, "-c", first_vector], stdout=subprocess.PIPE) for _ in range(3)]
assert len({process.communicate()[0] for process in racing}) == 1
assert not any(process.returncode for process in racing)

twocam = Path(os.environ["VREID_DATA"], "twocam")
if twocam.is_dir():
    data = read_dataset(twocam)
    vehicle = {sample.path.resolve(): sample.vehicle for sample in data.samples()}
    output("export", "-o", "int8.onnx", "--precision", "int8", "--calibration", twocam)
    output("calibrate", twocam, "--model", "int8.onnx", "-o", "calibrated.onnx")
    output("index", twocam, "--model", "calibrated.onnx", "-o", "cars.gallery")
    queries = [query.path for query in data.query]
    for gallery in (
        [twocam / "manifest.csv"],
        ["cars.gallery", "--model", "calibrated.onnx", "--camera", data.gallery[0].camera],
    ):
        results = json.loads(output("search", *queries, "--json", "--gallery", *gallery))
        right = sum(
            vehicle[Path(result["query"]).resolve()] == vehicle[Path(result["matches"][0]["key"]).resolve()]
            for result in results
        )
        print(f"installed package: {right} of {len(results)} twocam queries right at rank 1")
        assert right >= 0.9 * len(queries)
else:
    print(f"installed package: the demo runs; {twocam} is absent, so it was not searched")
