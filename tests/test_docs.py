"""Runs the Python examples of the README and the docs, with the files and names that they assume."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import street

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, vehicles, tmp_path, monkeypatch):
    for package in {"boxmot", "supervision", "qdrant_client"} & set(re.findall(r"\w+", EXAMPLES[name])):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    for file, source in {"query": "001/20", "a": "001/35", "b": "002/35"}.items():
        shutil.copy(vehicles / f"{source}.jpg", f"{file}.jpg")
    frame, boxes = street({1: 10, 2: 200})
    exec(EXAMPLES[name], {"frame": frame, "boxes": boxes})
