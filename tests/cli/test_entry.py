"""What all the commands share: the version, the log, and how a failure is told from a bug."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from vreid_infer import __version__
from vreid_infer.cli import demo
from vreid_infer.cli.entry import COMMANDS, main
from vreid_infer.cli.failures import explain_failure
from vreid_infer.embedder import Embedder
from vreid_infer.models.named import SMALL
from vreid_infer.support.errors import InputError, RunError


def failing_with(error, monkeypatch):
    def fail(args):
        raise error

    monkeypatch.setattr(demo, "open_embedder", fail)


def test_the_version_is_the_changelogs_latest(vreid):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert re.search(r"(?m)^## (\S+)", changelog)[1] == __version__
    assert vreid("--version").out == f"vreid-infer {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(vreid, command):
    assert "--verbose" in vreid(command, "--help").out and command in vreid("--help").out


def test_a_serving_command_loads_neither_train_nor_export(vehicles):
    code = (
        "import sys; from vreid_infer.cli import main; assert not main(sys.argv[1:]);"
        "sys.exit(' '.join({'vreid_infer.train', 'vreid_infer.export', 'torch'} & set(sys.modules)) or 0)"
    )
    folder = vehicles / "000"
    subprocess.run([sys.executable, "-c", code, "search", folder, "--gallery", folder], check=True)


@pytest.mark.parametrize("kind", [ValueError, RuntimeError, KeyError, TypeError, ZeroDivisionError])
def test_a_bug_says_so_and_how_to_get_the_traceback(vreid, monkeypatch, kind):
    failing_with(kind("shapes do\nnot match"), monkeypatch)
    out, err = vreid("demo", status=70)
    assert not out and len(err.splitlines()) == 1
    assert "bug in vreid-infer" in err and kind.__name__ in err and "VREID_TRACEBACK=1" in err
    monkeypatch.setenv("VREID_TRACEBACK", "1")
    with pytest.raises(kind):
        main(["demo"])


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (InputError("expected a\ncar"), "expected a car"),
        (RunError("no GPU"), "no GPU"),
        (PermissionError("read-only"), "read-only"),
        (MemoryError(), "out of memory. Give it less at a time."),
        (RuntimeError("CUDA out of memory. Tried to allocate"), "out of memory. Give it less at a time."),
    ],
)
def test_what_the_user_can_mend_is_no_bug(vreid, monkeypatch, error, message):
    failing_with(error, monkeypatch)
    assert vreid("demo", status=1).err == f"vreid demo: {message}\n"


def test_torch_running_out_of_memory_is_no_bug():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    assert explain_failure(raised.value) == ("out of memory. Give it less at a time.", 1)


def test_the_log_is_silent_unless_asked_for(vreid, vehicles):
    out, err = vreid("index", vehicles / "000", "-o", "\x1b[2Jg", "--verbose")
    assert SMALL.fingerprint in err and "committed 4 images" in err and "\x1b" not in err
    assert vreid("index", vehicles / "000", "-o", "quiet") == (out, "")


def test_an_application_gets_the_log_through_standard_logging(caplog):
    with caplog.at_level(logging.INFO, logger="vreid_infer"):
        Embedder(device="cpu")
    assert "with onnxruntime on cpu" in caplog.text
