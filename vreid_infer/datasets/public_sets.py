"""The public benchmarks, in the layouts that their owners ship."""

import re
from collections.abc import Iterator
from pathlib import Path

from vreid_infer.datasets.dataset import MAX_LISTED, Dataset, Sample
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import text_lines

SIZES = ("small", "medium", "large")
LABELLED_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)  # the vehicle, then the camera
MARKET_JUNK = -1
SIGNS = "image_query", "bounding_box_test", "vric_probe.txt", "train_test_split", "query_ref"


def is_benchmark(root: Path) -> bool:
    """Whether a folder has a file or a sub-folder by which one of the benchmarks is known."""
    return any((root / name).exists() for name in SIGNS)


def read_benchmark(root: Path, subset: str | None) -> Dataset | None:
    """The benchmark in this folder, if it holds one. The default subset is the smallest."""
    subset = subset and subset.lower()
    if (root / "image_query").is_dir():
        return _veri(root, subset)
    if (root / "bounding_box_test").is_dir():
        return _market(root, subset)
    if (root / "vric_probe.txt").is_file():
        return _vric(root, subset)
    if any((root / "train_test_split").glob("test_*000*.txt")):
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
            paths = [folder / file for file, *_ in _lines(listing, 1)]
        else:
            paths = find_images(folder) if folder.is_dir() or name != "train" else []
        return [Sample(path, *_labels_in(path, "0002_c002_00030600_0.jpg")) for path in paths]

    _choose(root, subset, ())
    return Dataset(split("train"), split("query"), split("test"), name="VeRi-776")


def _market(root: Path, subset: str | None) -> Dataset:
    """Junk is left out. Distractors have the id 0, which no query has, so they count as wrong matches."""

    def split(name: str) -> list[Sample]:
        is_optional = name == "bounding_box_train" and not (root / name).is_dir()
        samples = []
        for path in [] if is_optional else find_images(root / name):
            vehicle, camera = map(int, _labels_in(path, "0002_c1s1_000451_03.jpg"))
            if vehicle != MARKET_JUNK:
                samples.append(Sample(path, f"{vehicle:04}", str(camera)))
        return samples

    _choose(root, subset, ())
    train, query, gallery = map(split, ("bounding_box_train", "query", "bounding_box_test"))
    return Dataset(train, query, gallery, name="Market-1501's layout")


def _labels_in(path: Path, example: str) -> tuple[str, str]:
    if not (match := LABELLED_NAME.match(path.name)):
        raise InputError(
            f"{path}: expected a name that gives the vehicle and the camera, such as {example}. "
            "If the labels are kept elsewhere, as CityFlow's are, write a manifest."
        )
    return match[1], match[2]


def _vric(root: Path, subset: str | None) -> Dataset:
    def split(name: str) -> list[Sample]:
        rows = _lines(root / f"vric_{name}.txt", 3)
        return [Sample(root / f"{name}_images" / file, vehicle, camera) for file, vehicle, camera, *_ in rows]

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
    info = lists / "vehicle_info.txt"
    cameras = {_jpeg(name): camera for name, camera, *_ in _lines(info, 2, ";")} if info.is_file() else {}

    def split(*names: str) -> list[Sample]:
        """A line has an image's path, and in some lists its id and camera too."""
        file = next((lists / name for name in names if (lists / name).is_file()), lists / names[0])
        samples = []
        for stem, *labels in _lines(file, 1):
            name = _jpeg(stem)
            camera = cameras.get(name, labels[1] if len(labels) > 1 else None)
            if camera is None:
                raise InputError(f"{file}: {name} has no camera in vehicle_info.txt. Restore that file.")
            # Not the listed id, which starts from 0 in each list.
            samples.append(Sample(root / "images" / name, name.partition("/")[0], camera))
        return samples

    train = split("train_list.txt", "train_list_start0.txt")
    query = split(f"test_{size}_query.txt", f"test_{size}_id_query.txt")
    gallery = split(f"test_{size}.txt", f"test_{size}_id.txt")
    return Dataset(train, query, gallery, name=f"VERI-Wild {size}")


def _choose(root: Path, subset: str | None, names: tuple[str, ...]) -> str:
    """One of a benchmark's `names` for its test sets; small, medium and large stand for them too."""
    known = {**dict(zip(SIZES, names, strict=False)), **{name: name for name in names}}
    if subset and subset not in known:
        raise InputError(f"{root}: expected {' or '.join(known) or 'no subset'}, got the subset {subset!r}")
    return known.get(subset or "small", "")


def _stems(root: Path, file: Path) -> list[Sample]:
    folder = root / "image"
    return [Sample(folder / _jpeg(stem), vehicle) for stem, vehicle, *_ in _lines(file, 2)]


def _jpeg(name: str) -> str:
    return name if name.lower().endswith(".jpg") else f"{name}.jpg"


def _lines(file: Path, count: int, separator: str | None = None) -> Iterator[list[str]]:
    """The fields of each filled line, which must have at least `count`."""
    with text_lines(file, MAX_LISTED) as lines:
        for number, line in enumerate(map(str.strip, lines), 1):
            if line:
                fields = line.split(separator)
                if len(fields) < count:
                    raise InputError(f"{file}, line {number}: expected {count} fields, got {line[:60]!r}")
                yield fields
