"""The public benchmarks, in the layouts that their owners ship."""

import re
from collections.abc import Iterator
from pathlib import Path

from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import read_text

SIZES = ("small", "medium", "large")


def read_benchmark(root: Path, subset: str | None) -> Dataset | None:
    """The benchmark in this folder, if it holds one. The default subset is the smallest."""
    subset = subset and subset.lower()
    if (root / "image_query").is_dir():
        return _veri(root, subset)
    if (root / "vric_probe.txt").is_file():
        return _vric(root, subset)
    if (root / "train_test_split" / "vehicle_info.txt").is_file():
        return _veri_wild(root, subset)
    if (root / "train_test_split").is_dir():
        return _vehicle_id(root, subset)
    if (root / "query_ref").is_dir():
        return _pku_vd(root, subset)
    if parts := [name for name in ("VD1", "VD2") if (root / name / "query_ref").is_dir()]:
        part, _, size = (subset or parts[0]).partition("-")
        if part.upper() not in parts:
            raise InputError(
                f"{root}: expected a subset such as {parts[0]}-small or {parts[-1]}-large, got {subset}"
            )
        return _pku_vd(root / part.upper(), size or None)
    return None


def _veri(root: Path, subset: str | None) -> Dataset:
    def split(name: str) -> list[Sample]:
        folder = root / f"image_{name}"
        listing = root / f"name_{name}.txt"
        if listing.is_file():  # preferred, because only a list can show that an image is missing
            paths = [folder / file for (file,) in _lines(listing, 1)]
        else:
            paths = find_images(folder) if folder.is_dir() or name != "train" else []
        samples = []
        for path in paths:
            if not (match := re.match(r"(\d+)_c(\d+)_", path.name, re.IGNORECASE)):
                raise InputError(
                    f"{path}: expected a VeRi name such as 0002_c002_00030600_0.jpg. Move it away."
                )
            samples.append(Sample(path, match[1], match[2]))
        return samples

    _choose(root, subset, ())
    return Dataset(split("train"), split("query"), split("test"), name="VeRi-776")


def _vric(root: Path, subset: str | None) -> Dataset:
    def split(name: str) -> list[Sample]:
        rows = _lines(root / f"vric_{name}.txt", 3)
        return [Sample(root / f"{name}_images" / file, vehicle, camera) for file, vehicle, camera in rows]

    _choose(root, subset, ())
    return Dataset(split("train"), split("probe"), split("gallery"), name="VRIC")


def _vehicle_id(root: Path, subset: str | None) -> Dataset:
    size = _choose(root, subset, ("800", "1600", "2400"))
    lists = root / "train_test_split"
    train = _stems(root, lists / "train_list.txt")
    test = _stems(root, lists / f"test_list_{size}.txt")
    return Dataset(train, test, name=f"VehicleID-{size}", draws=10)


def _pku_vd(root: Path, subset: str | None) -> Dataset:
    size = _choose(root, subset, SIZES)
    # The medium list's name is not documented, so any *_set.txt but the other two is taken for it.
    lists = sorted((root / "query_ref").glob("*_set.txt"))
    others = [path for path in lists if path.name not in ("small_set.txt", "large_set.txt")]
    gallery = others[0] if size == "medium" and len(others) == 1 else root / "query_ref" / f"{size}_set.txt"
    train = _stems(root, root / "train_test" / "trainlist.txt")
    query = _stems(root, root / "query_ref" / "querylist.txt")
    items = _stems(root, gallery)
    return Dataset(train, query, items, name=f"PKU-VD {root.resolve().name} {size}")


def _veri_wild(root: Path, subset: str | None) -> Dataset:
    size = _choose(root, subset, ("3000", "5000", "10000"))
    lists = root / "train_test_split"
    cameras = {_jpeg(name): camera for name, camera in _lines(lists / "vehicle_info.txt", 2, ";")}

    def split(file: str) -> list[Sample]:
        names = [_jpeg(name) for (name,) in _lines(lists / file, 1)]
        if unknown := [name for name in names if name not in cameras]:
            raise InputError(
                f"{lists / file}: {unknown[0]} has no camera in vehicle_info.txt. Restore that file."
            )
        return [Sample(root / "images" / name, name.partition("/")[0], cameras[name]) for name in names]

    files = "train_list.txt", f"test_{size}_query.txt", f"test_{size}.txt"
    train, query, gallery = map(split, files)
    return Dataset(train, query, gallery, name=f"VERI-Wild {size}")


def _choose(root: Path, subset: str | None, names: tuple[str, ...]) -> str:
    """One of a benchmark's `names` for its test sets; small, medium and large stand for them too."""
    known = {**dict(zip(SIZES, names, strict=False)), **{name: name for name in names}}
    if subset and subset not in known:
        raise InputError(f"{root}: expected {' or '.join(known) or 'no subset'}, got the subset {subset!r}")
    return known.get(subset or "small", "")


def _stems(root: Path, file: Path) -> list[Sample]:
    folder = root / "image"
    return [Sample(folder / _jpeg(stem), vehicle) for stem, vehicle in _lines(file, 2)]


def _jpeg(name: str) -> str:
    return name if name.lower().endswith(".jpg") else f"{name}.jpg"


def _lines(file: Path, count: int, separator: str | None = None) -> Iterator[list[str]]:
    """The first `count` fields of each filled line."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if line := line.strip():
            fields = line.split(separator)
            if len(fields) < count:
                raise InputError(f"{file}, line {number}: expected {count} fields, got {line[:60]!r}")
            yield fields[:count]
