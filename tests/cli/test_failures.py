"""What goes wrong around a command gives one line, and leaves nothing half-written."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import TINY_FLAGS, as_a_user, film, unpack_samples
from vreid_infer import Embedder, Gallery, rerank
from vreid_infer.retrieval import searching
from vreid_infer.support import files

WRITERS = {
    "npz": "embed crops -o OUT/v.npz",
    "parquet": "embed crops -o OUT/v.parquet",
    "demo": "demo -o OUT/demo.png",
    "page": "search crops/0/20.png --gallery crops --html OUT/page.html",
    "onnx": "export sdlau.onnx -o OUT/m.onnx --precision fp16",
    "triton": "export sdlau.onnx -o OUT/repository --target triton",
    "deepstream": "export sdlau.onnx -o OUT/tracker --target deepstream",
    "bench": "bench sdlau.onnx --precision fp32 --batch 1 --threads 1 --seconds 0.1 --plot OUT/b.png",
    "gallery": "index crops -o OUT/g",
    "train": f"train crops {' '.join(TINY_FLAGS)} --max-steps 1 --out OUT/run",
}
SMALL_FILES = """
import resource, sys
from vreid_infer.cli import main
import matplotlib.figure  # which may write its font cache
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    unpack_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    os.mkdir("OUT")


def failure(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_read_only_folder(writer):
    os.chmod("OUT", 0o555)
    message = failure(*as_a_user(), sys.executable, "-m", "vreid_infer", *WRITERS[writer].split())
    assert re.search(r"OUT/\S+: the folder .*OUT is read-only", message) and not os.listdir("OUT")


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "bench"])
def test_a_full_disk(writer):
    message = failure(sys.executable, "-c", SMALL_FILES, "4000", *WRITERS[writer].split())
    assert "OUT/" in message and "free space" in message
    if writer == "gallery":  # SQLite leaves the empty file, which it takes for a new gallery
        assert os.listdir("OUT") == ["g"] and not os.path.getsize("OUT/g")
    else:
        assert not os.listdir("OUT")


def test_a_failed_write_keeps_every_old_file(tmp_path):
    old, blocked = tmp_path / "OUT" / "old", tmp_path / "OUT" / "folder"
    old.write_bytes(b"old")
    blocked.mkdir()
    with pytest.raises(IsADirectoryError):
        files.write_files({old: b"new", tmp_path / "OUT/a/b/c": b"new", blocked: b"new"})
    with pytest.raises(KeyboardInterrupt), files.atomic_path(old) as temporary:
        temporary.write_bytes(b"half")
        raise KeyboardInterrupt
    assert old.read_bytes() == b"old" and sorted(os.listdir("OUT")) == ["folder", "old"]


@pytest.mark.parametrize("writer", ["npz", "parquet", "page", "gallery", "onnx", "bench", "train"])
def test_ctrl_c(writer, tmp_path):
    """The signal comes just before the first file would be put in place, or the first items stored."""
    code = """
import os, signal, sys
from vreid_infer.cli import main
from vreid_infer.retrieval.storage import block_table
from vreid_infer.support import files
files._flush = block_table._put = lambda *given: signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(sys.argv[1:]))
"""
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", code, *WRITERS[writer].split()]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"TMPDIR": str(scratch)}
    )
    assert result.returncode == 128 + signal.SIGINT and result.stderr.endswith(": interrupted\n")
    assert os.listdir("OUT") == ["g"] * (writer == "gallery") and not list(scratch.glob("vreid*"))
    if writer == "gallery":
        with Gallery("OUT/g") as gallery:
            assert not gallery.items()


@pytest.mark.parametrize("model", ["sdlau.onnx", "sdlau.safetensors", "sdlau.engine"])
@pytest.mark.parametrize("damage", ["empty", "cut", "nearly whole", "a picture", "another kind"])
def test_truncated_and_foreign_models(vreid, model, damage):
    whole = Path(model).read_bytes()
    other = Path("sdlau.safetensors" if model == "sdlau.onnx" else "sdlau.onnx").read_bytes()
    contents = {
        "empty": b"",
        "cut": whole[: len(whole) // 2],
        "nearly whole": whole[:-3],
        "another kind": other,
    }
    Path(model).write_bytes(contents.get(damage, Path("crops/0/20.png").read_bytes()))
    for command in (
        f"index crops -o OUT/g --model {model}",
        f"export {model} -o OUT/m.onnx",
        f"bench {model}",
        f"explain crops/0/20.png -o OUT/e.png --model {model}",
        f"import {model} --from fastreid -o OUT/m{'.onnx' if model == 'sdlau.onnx' else '.safetensors'}",
    ):
        out, err = vreid(*command.split(), status=1)
        assert not out and model in err and len(err.splitlines()) == 1 and not os.listdir("OUT"), command


def test_a_bad_source_makes_no_gallery(vreid):
    film("north", (1, 2))
    Path("bad.parquet").write_text("no table")
    for source in (
        "north.txt --tracks vectors.json",
        "vectors.json --tracks north.txt",
        "bad.parquet",
        "vectors.parquet",
    ):
        assert len(vreid("index", *source.split(), "-o", "OUT/g", status=1).err.splitlines()) == 1
    assert not os.listdir("OUT")


def test_size_limits(vreid, monkeypatch):
    for name, size in ("m.onnx", 31), ("m.safetensors", 31), ("m.engine", 31), ("m.pth", 31), ("m.csv", 30):
        with open(name, "wb") as file:
            file.truncate(2**size + 1)
        command = {"m.pth": "import m.pth --from fastreid -o o.safetensors", "m.csv": "eval m.csv"}
        assert "at most" in vreid(*command.get(name, f"demo --model {name}").split(), status=1).err
    monkeypatch.setattr(searching, "MAX_RESULTS", 5)
    gallery, rows = Gallery(), np.eye(3)
    gallery.add(rows, ["a", "b", "c"])
    for call in (
        lambda: Embedder(threads=5000),
        lambda: gallery.add(rows[0], "k" * 70_000),
        lambda: gallery.add(rows[0], "k", thumbnails=[bytes(2**24 + 1)]),
        lambda: gallery.search(rows, 2),
        lambda: gallery.search(rows[0], 2.5),
        lambda: gallery.search(rows[0], threshold=float("nan")),
        lambda: rerank(rows, rows, k1=1001),
    ):
        with pytest.raises(ValueError, match=r"expected .* got"):
            call()
    assert len(gallery) == 3
