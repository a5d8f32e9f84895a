"""The shape of the package. `lint-imports` holds the layers; these hold what it cannot see."""

import ast
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pytest

import vreid_infer
from vreid_infer.bench.sweep import bench
from vreid_infer.bulk import embed_on_ray
from vreid_infer.export.adapting import adapt
from vreid_infer.export.convert import export

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "vreid_infer"
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def source_nodes():
    for folder in "vreid_infer", "train", "export":
        for file in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                yield file, node


def test_the_root_holds_two_public_modules():
    assert {file.name for file in PACKAGE.glob("[!_]*.py")} == {"embedder.py", "bulk.py"}


def test_no_module_imports_itself_by_any_route_however_lazy():
    graph = grimp.build_graph("vreid_infer", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    del imports["vreid_infer"]  # the next test says what is taken from there
    assert "vreid_infer.train.loop" in TopologicalSorter(imports).static_order()


def test_the_layers_take_nothing_public_from_the_root():
    taken = set()
    for _, node in source_nodes():
        if isinstance(node, ast.ImportFrom) and node.module == "vreid_infer":
            taken |= {alias.name for alias in node.names}
    assert taken == {"_native", "__version__"}


def test_those_who_only_embed_load_no_video_code():
    script = "import sys, vreid_infer, vreid_infer.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"av", "scipy.optimize", "jinja2", "vreid_infer.ingest.tracking"} & set(loaded)


def test_errors_on_purpose_have_our_types():
    """The command line reports a plain ValueError or RuntimeError as our bug."""
    plain = [
        f"{file}:{node.lineno}"
        for file, node in source_nodes()
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("ValueError", "RuntimeError")
    ]
    assert not plain


def test_the_architecture_page_lists_the_tree_in_the_order_of_the_layers():
    listed = re.findall(r"(?m)^\| `([\w/]+/|\w+\.py)` \|", ARCHITECTURE)
    folders = [*PACKAGE.glob("*/__init__.py"), *PACKAGE.glob("*/*/__init__.py")]
    tree = [f"{file.parent.relative_to(PACKAGE)}/" for file in folders]
    assert sorted(listed) == sorted([*tree, *(file.name for file in PACKAGE.glob("[!_]*.py"))])

    contract = re.search(r"(?s)\nlayers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text())[1]
    layers = [name.rstrip("/").removesuffix(".py") for name in listed if name.count("/") < 2]
    assert ["__main__", *layers] == re.findall(r'"(\w+)"', contract)


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ids=lambda page: page.name
)
def test_the_source_files_that_the_docs_name_exist(page):
    files = [
        str(file)
        for folder in ("vreid_infer", "train", "export", "tests", "benchmarks", "recipes")
        for file in (ROOT / folder).rglob("*.py")
    ]
    named = set(re.findall(r"`([\w/]+\.py)`", page.read_text())) - {"rerank.py"}  # torchreid's
    assert not [name for name in named if not any(file.endswith(f"/{name}") for file in files)]


def test_public_calls_take_and_return_exported_types():
    embedder = vreid_infer.Embedder(device="cpu", threads=1)
    gallery = vreid_infer.Gallery(model=embedder.info)
    vectors = np.random.default_rng(0).normal(size=(40, embedder.info.dim))
    gallery.add(vectors[0], "car", "north", 5)
    metrics = vreid_infer.evaluate(vectors, vectors, range(40), range(40))
    gallery.calibrate(vreid_infer.Calibration.fit(metrics.wrong, 0.01))
    assert gallery.items() == [vreid_infer.Item(key="car", camera="north", time=5, stamp=None)]
    assert gallery.search(vectors[:2]).matches == [["car"], []]


def test_read_dataset_is_public(vehicles):
    data = vreid_infer.read_dataset(vehicles)
    assert isinstance(data, vreid_infer.Dataset)
    assert data.samples()[0] == vreid_infer.Sample(vehicles / "000/20.jpg", "000")


@pytest.mark.parametrize(
    "call",
    [
        vreid_infer.Embedder,
        vreid_infer.Embedder.embed,
        vreid_infer.Embedder.embed_stream,
        vreid_infer.Embedder.embed_boxes,
        vreid_infer.Embedder.embed_frames,
        vreid_infer.Embedder.get_features,
        vreid_infer.NV12,
        vreid_infer.Gallery,
        vreid_infer.Gallery.add,
        vreid_infer.Gallery.search,
        vreid_infer.Calibration,
        vreid_infer.Dataset,
        vreid_infer.Hits,
        vreid_infer.Item,
        vreid_infer.Metrics,
        vreid_infer.ModelInfo,
        vreid_infer.Retinex,
        vreid_infer.evaluate,
        vreid_infer.read_dataset,
        vreid_infer.rerank,
        vreid_infer.retinex,
        vreid_infer.Gallery.backup,
        vreid_infer.Gallery.expire,
        vreid_infer.Gallery.move,
        vreid_infer.Detector.__call__,
        vreid_infer.Tracker.update,
        vreid_infer.GalleryInfo,
        vreid_infer.Sighting,
        *(getattr(vreid_infer, name) for name in vreid_infer._ON_FIRST_USE),
        adapt,
        bench,
        embed_on_ray,
        export,
    ],
    ids=lambda call: call.__qualname__,
)
def test_an_editors_help_describes_every_argument(call):
    described = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(call))
    assert set(inspect.signature(call).parameters) - {"self"} <= set(described)


def test_a_gallerys_scan_on_a_gpu_needs_torch_alone():
    script = "import sys, vreid_infer.train.inference.gallery_scan; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torch" in loaded and not {"timm", "safetensors"} & set(loaded)
