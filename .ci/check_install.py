"""Checks a base install, from outside the checkout: its files, and that `vreid search` ranks twocam."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from vreid_infer.layouts import read_dataset

vreid = Path(sys.executable).with_name("vreid")
files = {str(file) for file in importlib.metadata.files("vreid-infer") or ()}
assert not importlib.util.find_spec("torch"), "the base install brought torch"
assert all(name.startswith(("vreid_infer", "../")) for name in files), "files outside the package"
assert {
    f"vreid_infer/{name}" for name in ("py.typed", "train/loop.py", "export/convert.py", "csrc/plugin.cu")
} <= files
subprocess.run([vreid, "demo"], check=True, stdout=subprocess.DEVNULL)

twocam = Path(os.environ["VREID_DATA"], "twocam")
if twocam.is_dir():
    data = read_dataset(twocam)
    vehicle = {str(sample.path): sample.vehicle for sample in data.samples()}
    command = [
        vreid,
        "search",
        *(query.path for query in data.query),
        "--gallery",
        twocam / "manifest.csv",
        "--json",
    ]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    right = sum(vehicle[result["query"]] == vehicle[result["matches"][0]["key"]] for result in results)
    print(f"installed package: {right} of {len(results)} twocam queries right at rank 1")
    assert right >= 0.9 * len(data.query)
else:
    print(f"installed package: the demo runs; {twocam} is absent, so it was not searched")
