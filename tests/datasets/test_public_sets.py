"""Small folders in the layouts of the public benchmarks. A file holds the angle of its vector."""

import numpy as np
import pytest

from vreid_infer.datasets.layouts import read_dataset


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(str(content).encode())
    return root


def embed(paths):
    angles = [float(path.read_text()) for path in paths]
    return np.stack([np.cos(angles), np.sin(angles)], 1)


def summary(root, subset=None):
    data = read_dataset(root, subset).for_training()
    return [sample.vehicle for sample in data.train], data.score(embed).mAP, data.protocol


def test_veri(tmp_path):
    files = {"image_train/0001_c001_00016450_0.jpg": 0, "image_query/0002_c002_00030600_0.jpg": 0}
    gallery = {
        "0002_c002_00030600_0": 0,
        "0002_c002_00030605_1": 0.1,
        "0005_c002_00000001_0": 0.2,
        "0002_c003_00084280_0": 0.3,
    }
    write(tmp_path, files | {f"image_test/{name}.jpg": angle for name, angle in gallery.items()})
    train, score, protocol = summary(tmp_path)
    assert (train, score) == (["0001"], 0.5)  # another vehicle in the query's camera counts
    assert protocol.startswith("VeRi-776") and "own camera" in protocol
    write(tmp_path, {"name_train.txt": "0001_c001_00016450_0.jpg \r\n0001_c001_00016455_0.jpg \r\n"})
    with pytest.raises(FileNotFoundError, match="00016455"):
        summary(tmp_path)
    assert read_dataset(tmp_path).for_evaluation().score(embed).mAP == 0.5


@pytest.mark.parametrize("subset", [None, "1600", "large"])
@pytest.mark.reported("JDAI-CV/fast-reid#58", "JDAI-CV/fast-reid#334")
def test_vehicle_id(tmp_path, subset):
    size = {None: 800, "1600": 1600, "large": 2400}[subset]
    angles = {"0000001": 0, "0000002": 0, "0000003": 1, "0000004": 1.2, "0000005": 2}
    write(tmp_path, {f"image/{stem}.jpg": angle for stem, angle in angles.items()})
    lists = {
        "train_list": "0000001 09\n",
        f"test_list_{size}": "0000002 1\n0000003 1\n0000004 2\n0000005 2\n",
    }
    write(tmp_path, {f"train_test_split/{name}.txt": text for name, text in lists.items()})
    train, score, protocol = summary(tmp_path, subset)
    # The four possible galleries score 0.75, 0.75, 1 and 0.75, so only a mix of draws lies between.
    assert train == ["09"] and 0.75 < score < 1 and score == summary(tmp_path, subset)[1]
    assert f"VehicleID-{size}" in protocol and "10 draws" in protocol
    metrics = read_dataset(tmp_path, subset).score(embed)
    assert (metrics.queries, len(metrics.cmc)) == (2, 2)
    with pytest.raises(ValueError, match="800"):
        read_dataset(tmp_path, "900")


def test_pku_vd(tmp_path):
    files = {f"image/{n:02}.jpg": n / 10 for n in range(6)} | {
        "train_test/trainlist.txt": "00 8 1 1\n",
        "query_ref/querylist.txt": "01 7 1 1\n",
        "query_ref/small_set.txt": "01 7 1 1\n05 7 1 1\n",
        "query_ref/middle_set.txt": "01 7 1 1\n05 7 1 1\n02 3 1 1\n",
        "query_ref/large_set.txt": "01 7 1 1\n05 7 1 1\n02 3 1 1\n03 3 1 1\n",
    }
    write(tmp_path / "VD1", files), write(tmp_path / "VD2", files)
    assert [summary(tmp_path, subset)[1] for subset in (None, "vd1-medium", "VD2-large")] == [1, 1 / 2, 1 / 3]
    assert summary(tmp_path / "VD2", "large")[2] == "PKU-VD VD2 large: a query does not match its own file"


@pytest.mark.parametrize("suffix", ["", ".jpg"])
def test_veri_wild(tmp_path, suffix):
    images = {
        "00001/1": (5, 0),
        "00002/2": (5, 0),
        "00002/3": (5, 0.1),
        "00003/4": (5, 0.2),
        "00002/5": (6, 0.3),
    }
    write(tmp_path, {f"images/{name}.jpg": angle for name, (_, angle) in images.items()})
    names = [name + suffix for name in images]
    info = [f"{name};{camera};2018-03-01 10:00:00;BMW;SUV;red" for name, (camera, _) in images.items()]
    lists = {"train_list": names[:1], "test_5000_query": names[1:2], "test_5000": names[2:]}
    lists["vehicle_info"] = ["id/image;Camera ID;Time;Model;Type;Color", *info]
    write(tmp_path, {f"train_test_split/{name}.txt": "\n".join(lines) for name, lines in lists.items()})
    train, score, protocol = summary(tmp_path, "medium")
    assert (train, score) == (["00001"], 0.5) and protocol.startswith("VERI-Wild 5000")


def test_vric(tmp_path):
    write(
        tmp_path,
        {
            "train_images/a.jpg": 0,
            "probe_images/b.jpg": 0,
            "gallery_images/c.jpg": 1,
            "gallery_images/d.jpg": 0,
        },
    )
    write(
        tmp_path,
        {
            "vric_train.txt": "a.jpg 1 1",
            "vric_probe.txt": "b.jpg 2 1",
            "vric_gallery.txt": "c.jpg 2 2\nd.jpg 3 2",
        },
    )
    assert summary(tmp_path)[:2] == (["1"], 0.5)
    write(tmp_path, {"vric_probe.txt": "b.jpg 2"})
    with pytest.raises(ValueError, match="line 1: expected 3 fields"):
        read_dataset(tmp_path)


def test_markets_layout_and_its_rules(tmp_path):
    gallery = {"0002_c1s2_1_00": 0, "-1_c2s1_1_00": 0.1, "0000_c2s1_1_00": 0.2, "2_c2s1_1_00": 0.3}
    files = {
        "query/0002_c1s1_000151_00.jpg": 0,
        "bounding_box_train/0007_c1s1_1_00.jpg": 0,
        "query/Thumbs.db": "",
    }
    write(tmp_path, files | {f"bounding_box_test/{name}.jpg": angle for name, angle in gallery.items()})
    assert summary(tmp_path)[:2] == (["0007"], 0.5)  # only the distractor comes before the match


def test_veri_wilds_other_lists(tmp_path):
    lists = {"train_list_start0": "9/a.jpg 0 1", "test_3000_id_query": "1/a.jpg 0 1"}
    lists["test_3000_id"] = "1/b.jpg 0 1\n2/a.jpg 1 1\n1/c.jpg 0 2"
    images = {"9/a": 0, "1/a": 0, "1/b": 0, "2/a": 0.1, "1/c": 0.2}
    write(tmp_path, {f"train_test_split/{name}.txt": text for name, text in lists.items()})
    write(tmp_path, {f"images/{name}.jpg": angle for name, angle in images.items()})
    assert summary(tmp_path)[:2] == (["9"], 0.5)
