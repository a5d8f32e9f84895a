"""A score comes from vehicles that the model has not seen, or says why it may flatter."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.datasets.test_public_sets import embed, write
from tests.helpers import TINY_FLAGS
from vreid_infer import Embedder, read_dataset
from vreid_infer.datasets.trained_on import held_out


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("VeRi/image_query/0001_c001_1_0.jpg other/a.jpg", "above one. Pass .*VeRi"),
        ("sets/mine/manifest.csv sets/mine/a.jpg", "above one. Pass .*mine"),
        ("cam_1/a.jpg cam_2/a.jpg", "a camera"),
        ("Cars/a.jpg trucks/a.jpg", "a kind of vehicle"),
        ("1/a.jpg 2/a.jpg unknown/a.jpg", "names no vehicle"),
        ("images/1/a.jpg images/2/a.jpg", "only 'images'"),
        ("gate/01_c1_0.jpg gate/02_c1_0.jpg yard/01_c2_0.jpg", "several vehicles in one camera"),
        (" ".join(f"{place}/{n}/a.jpg" for place in ("gate", "yard") for n in range(9)), "one level down"),
    ],
)
def test_what_is_no_set_of_vehicles_is_refused(tmp_path, names, cause):
    with pytest.raises(ValueError, match=cause):
        read_dataset(write(tmp_path, dict.fromkeys(names.split(), 0)))


@pytest.mark.parametrize("name", ["{v}/{v}_c00{c}_{n}.jpg", "{v}/cam{c}/{n}.jpg", "{v}/car_cam{c}_{n}.jpg"])
def test_cameras_in_names_keep_neighbouring_frames_from_matching(tmp_path, name):
    angles = {(0, 1): 0, (0, 2): 1, (1, 1): 2, (1, 2): 0.5}
    files = {name.format(v=v, c=c, n=n): angle for (v, c), angle in angles.items() for n in range(2)}
    data = read_dataset(write(tmp_path, files)).for_evaluation()
    assert data.score(embed).rank(1) == 0 and "neighbouring" not in str(data.cautions)


def test_without_cameras_eval_says_so(vreid, vehicles):
    assert (
        "Caution: Without each image's camera, a match may be a neighbouring" in vreid("eval", vehicles).out
    )
    out, err = vreid("eval", vehicles, "--json")
    assert "neighbouring" in json.loads(out)["cautions"][0] and "only 12 vehicles" in err


def test_eval_scores_only_the_vehicles_that_training_held_out(vreid, vehicles):
    vreid("train", vehicles, *TINY_FLAGS, "--max-steps", 1, "--out", "run")
    unseen = {sample.vehicle for sample in read_dataset(vehicles).for_training().query}
    shutil.copytree(vehicles, "moved")
    shutil.copytree(vehicles / "000", "moved/new")
    report = json.loads(vreid("eval", "moved", "--model", "run", "--json").out)
    assert report["queries"] == len(unseen) + 1 and "without the 10 vehicles" in report["protocol"]

    info = Embedder("run", "cpu").info
    released = replace(info, provenance={"images": 40, "vehicles": 10})
    assert {sample.vehicle for sample in held_out(read_dataset(vehicles), released).gallery} == unseen

    for name in *unseen, "new":
        shutil.rmtree(Path("moved", name))
    for command in "eval", "calibrate":
        assert "trained on 10 of these" in vreid(command, "moved", "--model", "run", status=1).err
