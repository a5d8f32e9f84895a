import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest


@pytest.fixture
def folder(vehicles, tmp_path):
    return Path(shutil.copytree(vehicles, tmp_path / "crops"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def classes(self):
        return [attributes.get("class") for tag, attributes in self.tags if tag == "figure"]


def test_the_search_page_keeps_names_as_text(vreid, folder):
    name = '"><img src=x onerror=alert(1)>{{7*7}}.jpg'
    shutil.move(folder / "000/35.jpg", folder / name)
    vreid("index", folder, "-o", "g", "--camera", "<script>")
    vreid("search", folder / name, "--gallery", "g", "--html", "page.html", "--threshold", 0.99)
    page = Page("page.html")
    assert name in page.text and "<script>" in page.text and "Sightings in time order" in page.text
    assert not any(
        tag in ("img", "script") or {"src", "href", "onerror"} & set(given) for tag, given in page.tags
    )
    assert page.classes() == ["query", ""] + [" below"] * 9 and page.text.count("data:image/jpeg") == 10


def test_the_evaluation_page_marks_right_and_wrong(vreid, vehicles):
    assert "re-ranked" in vreid("eval", vehicles, "--rerank", "--html", "page.html").out
    vreid("eval", vehicles, "--html", "page.html")
    page = Page("page.html")
    assert [tag for tag, _ in page.tags].count("polyline") == 2
    assert page.classes()[-11:] == ["query"] + ["right"] * 3 + ["wrong"] * 7
