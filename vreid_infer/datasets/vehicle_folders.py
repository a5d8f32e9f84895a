"""A folder with one sub-folder for each vehicle, and the many folders that only look like one."""

import re
from collections import defaultdict
from pathlib import Path

from vreid_infer.datasets.dataset import Dataset, Sample, by_vehicle
from vreid_infer.datasets.ids import fault_of_id
from vreid_infer.datasets.public_sets import LABELLED_NAME
from vreid_infer.pixels.folders import find_images
from vreid_infer.support.errors import InputError

NOT_VEHICLES = {
    "a split": r"(images?|bounding_box)?[-_]?(train(ing)?|val(id(ation)?)?|test(ing)?|query|probe|gallery)",
    "a camera": r"cam(era)?[-_ ]?(\d+|[a-z])?|north|south|east|west|entrance|entry|exit",
    "a kind of vehicle": r"(car|truck|van|suv|sedan|motorcycle|motorbike)s?|bus(es)?",
}
CAMERA_IN_NAME = re.compile(r"(?<![a-z\d])c(?:am(?:era)?)?[-_ ]?0*(\d+)(?:s\d+)?(?![a-z\d])", re.IGNORECASE)

Parts = tuple[str, ...]  # of a path below the root


def read_vehicle_folders(root: Path) -> Dataset:
    """The images below each sub-folder, with its name as their id, and cameras if their paths name them."""
    names = {path: path.relative_to(root).parts for path in find_images(root)}
    if fault := _fault_of_layout(list(names.values())):
        raise InputError(
            f"{root}: expected manifest.csv or one sub-folder of images for each vehicle, but {fault}"
        )
    samples = [Sample(path, parts[0], _camera_in(parts[1:])) for path, parts in names.items()]
    has_cameras = all(sample.camera for sample in samples) and any(
        len({sample.camera for sample in seen}) > 1 for seen in by_vehicle(samples).values()
    )
    return Dataset(unsplit=samples if has_cameras else [Sample(s.path, s.vehicle) for s in samples])


def _camera_in(parts: Parts) -> str | None:
    """The number in a name such as 0002_c003_1.jpg, car_cam3.jpg or camera-3/1.jpg."""
    numbers = CAMERA_IN_NAME.findall("/".join(parts))
    return str(numbers[0]) if len(set(numbers)) == 1 else None


def _fault_of_layout(images: list[Parts]) -> str | None:
    if not images:
        return "found no images."
    if loose := [parts[0] for parts in images if len(parts) == 1]:
        return f"{loose[0]} is in no sub-folder. Move it into one."

    tops = sorted({parts[0] for parts in images})
    for top in tops:
        for kind, pattern in NOT_VEHICLES.items():
            if re.fullmatch(pattern, top, re.IGNORECASE):
                return f"'{top}' looks like {kind}. Pass a folder of vehicles, or write a manifest."
        if fault := fault_of_id(top):
            return fault
    if len(tops) == 1:
        return f"found only '{tops[0]}'. Pass that folder, if it holds the vehicles."
    return _named_as_several(images) or _vehicles_lie_deeper(images, len(tops))


def _named_as_several(images: list[Parts]) -> str | None:
    """Names in the manner of VeRi and Market-1501 start with the vehicle and the camera.

    The first may be a frame's number instead, so each folder must also have a camera that no other has.
    """
    vehicles = defaultdict(set)
    cameras = defaultdict(set)
    for parts in images:
        if not (match := LABELLED_NAME.match(parts[-1])):
            return None
        vehicles[parts[0]].add(match[1])
        cameras[parts[0]].add(match[2])
    has_one_camera_each = all(len(named) == 1 for named in cameras.values())
    are_all_different = len(set().union(*cameras.values())) == len(cameras)
    mixed = [top for top, named in vehicles.items() if len(named) > 1]
    if mixed and has_one_camera_each and are_all_different:
        return f"the names in '{mixed[0]}' are those of several vehicles in one camera. Write a manifest."
    return None


def _vehicles_lie_deeper(images: list[Parts], top_count: int) -> str | None:
    """As in north/007/a.jpg and south/007/b.jpg: more names recur on the second level than the first has."""
    tops_with = defaultdict(set)
    for parts in images:
        if len(parts) > 2 and not CAMERA_IN_NAME.search(parts[1]):
            tops_with[parts[1]].add(parts[0])
    recurring = sorted(name for name, tops in tops_with.items() if len(tops) > 1)
    if len(recurring) > 2 * top_count:
        return f"the vehicles seem to be one level down, such as '{recurring[0]}'. Write a manifest."
    return None
