import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from vreid_infer import Gallery

parquet = pytest.importorskip("pyarrow.parquet")

# The first worker to reach a third batch kills itself.
ON_RAY = """
import os, signal, sys, pathlib, ray
from vreid_infer import bulk

class Mortal(bulk.EmbedFiles):
    calls = 0

    def __call__(self, batch):
        self.calls += 1
        if self.calls == 3 and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch)

marker, bulk.FILES_PER_TASK = os.path.abspath("killed"), 6
ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**28)
assert ray.util.get_node_ip_address() == "127.0.0.1"
bulk.embed_on_ray(sorted(pathlib.Path(sys.argv[1]).glob("*/*.jpg")), "ray.parquet", threads=1, worker=Mortal)

from vreid_infer.cli import main
os.mkdir("bad")
pathlib.Path("bad/empty.jpg").touch()
command = ["embed", "bad", os.path.join(sys.argv[1], "000"), "-o", "flags.parquet", "--ray", "--threads", "1"]
assert main([*command, "--device", "cuda"]) == main(command) == 1 and not os.path.exists("flags.parquet")
assert main([*command, "--device", "cpu", "--skip-unreadable"]) == 0
"""


def test_parquet_loads_into_a_gallery(vreid, vehicles, embedder, checkpoint, tmp_path):
    shutil.copytree(vehicles, "crops")
    (tmp_path / "crops/empty.jpg").touch()
    assert "empty.jpg" in vreid("embed", "crops", "-o", "all.parquet", status=1).err
    shutil.copy("crops/003/35.jpg", os.fsdecode(b"crops/s\xfcd.jpg"))
    listed = vreid("embed", "crops", "-o", "all.parquet", "--skip-unreadable").err
    assert "empty.jpg" in listed and "not UTF-8" in listed and "wrote 48 vectors" in listed
    assert "exists" in vreid("embed", "crops", "-o", "all.parquet", status=1).err
    assert "--model" in vreid("index", "all.parquet", "-o", "other", "--model", checkpoint, status=1).err
    assert vreid("index", "all.parquet", "-o", "g").out.startswith(
        "48 added, 0 replaced, 0 unchanged, 2 unreadable"
    )
    assert vreid("index", "crops", "-o", "g").out.startswith("0 added, 0 replaced, 48 unchanged")
    with Gallery("g", embedder.info) as gallery:
        assert gallery.search(embedder.embed("crops/003/35.jpg"), 1).keys == [
            [str(tmp_path / "crops/003/35.jpg")]
        ]


@pytest.mark.lengthy
def test_ray_equals_one_process_though_a_worker_is_killed(vreid, vehicles, tmp_path):
    pytest.importorskip("ray")
    on_loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    command = [sys.executable, "-c", ON_RAY, vehicles]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, env=os.environ | on_loopback)
    assert done.returncode == 0, done.stderr
    for line in "vreid embed: expected a GPU", "vreid embed: /.*empty.jpg: exp", "skipped, .*empty.jpg":
        assert re.search(f"(?m)^{line}", done.stderr)
    vreid("embed", vehicles, "-o", "here.parquet")
    here, there = (parquet.read_table(name).sort_by("key") for name in ("here.parquet", "ray.parquet"))
    assert (tmp_path / "killed").exists() and here["key"] == there["key"] and len(there) == 48
    np.testing.assert_allclose(here["vector"].to_pylist(), there["vector"].to_pylist(), atol=2e-6)
    assert vreid("index", "ray.parquet", "-o", "g").out.startswith("48 added")
