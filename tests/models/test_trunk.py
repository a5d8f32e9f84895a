"""Fetching the trunk, from a stand-in for the hub on this machine. test_large.py uses the real one."""

import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest

from vreid_infer.models import trunk
from vreid_infer.support.caches import cache_folder

TEXT = b"text tower " * 500
TOWER = np.arange(1000, dtype="<f4").tobytes()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        start = int(self.headers["Range"].removeprefix("bytes=").partition("-")[0])
        body = self.server.content[start:]
        self.server.sent.append(len(body))
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.content = TEXT + TOWER
    server.status = 206
    server.sent = []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/"
    )
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(trunk, "FILE_BYTES", len(TEXT + TOWER))
    monkeypatch.setattr(trunk, "TOWER_BYTES", len(TOWER))
    monkeypatch.setattr(trunk, "TOWER_SHA256", hashlib.sha256(TOWER).hexdigest())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("VREID_TRUNK", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def kept():
    return [file for file in cache_folder().iterdir() if file.suffix != ".lock"]


def test_many_callers_download_the_image_tower_alone_and_once(hub):
    with ThreadPoolExecutor(6) as pool:
        files = set(pool.map(lambda _: trunk._trunk_file(), range(6)))
    assert hub.sent == [len(TOWER)]
    assert [file.read_bytes() for file in files] == [TOWER] and kept() == list(files)


def test_a_wrong_download_is_not_kept(hub):
    hub.content = TEXT + TOWER[::-1]
    with pytest.raises(ValueError, match="wrong checksum"):
        trunk._trunk_file()
    assert not kept()
    hub.content = TEXT + TOWER
    assert trunk._trunk_file().read_bytes() == TOWER


def test_a_refusal_says_what_to_fetch(hub):
    hub.status = 403
    with pytest.raises(ConnectionError, match=r"Fetch https://\S+/model.safetensors .* VREID_TRUNK"):
        trunk._trunk_file()
    assert not kept()


def test_a_folder_takes_the_place_of_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("VREID_TRUNK", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors\. Fetch"):
        trunk.read_trunk()
    (tmp_path / "model.safetensors").write_bytes(TEXT + TOWER)
    assert trunk._tower_in(trunk._trunk_file()).tobytes() == TOWER
    (tmp_path / "model.safetensors").write_bytes(TEXT + TOWER[:-1])
    with pytest.raises(ValueError, match="wrong checksum"):
        trunk.read_trunk()
    assert not hub.sent


def test_offline_the_command_says_in_one_line_what_to_fetch(tmp_path, crops):
    offline = dict.fromkeys(("XDG_CACHE_HOME", "HF_HUB_CACHE"), str(tmp_path))
    offline |= {"HF_HUB_OFFLINE": "1", "VREID_TRUNK": ""}
    command = [sys.executable, "-m", "vreid_infer", "embed", crops[0], "--model", "large", "-o", "v.npz"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and trunk.REPOSITORY in line and "VREID_TRUNK" in line
