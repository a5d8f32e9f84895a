"""Our readers on seeded damage. Each must give a result that works, or an error that names the file."""

import contextlib
import copy
import json
import os
import random
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import unpack_samples
from tests.ingest.test_recording import STEADY, record_video
from vreid_infer import Embedder, Gallery, ModelInfo
from vreid_infer.datasets.manifest import read_captures, read_manifest
from vreid_infer.ingest.recording import Recording
from vreid_infer.ingest.tracks import read_tracks
from vreid_infer.ingest.vector_file import read_vectors
from vreid_infer.models.engine_file import read_engine
from vreid_infer.pixels.preprocess import as_input, prepare_batch
from vreid_infer.support.errors import InputError

EFFORT = int(os.environ.get("VREID_FUZZ_EFFORT", "1"))
VALUES = (
    None,
    True,
    0,
    -1,
    7,
    0.5,
    1e308,
    10**400,
    float("nan"),
    "",
    "x",
    [],
    [1],
    [[]],
    [1, "2", 3],
    {},
    {"a": 1},
)
TOKENS = (
    b",",
    b";",
    b"\t",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"-",
    b"nan",
    b"1e999",
    b"9" * 400,
    b"../",
    b"id",
)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    unpack_samples(folder := tmp_path_factory.mktemp("samples"))
    return folder


@pytest.fixture(scope="module")
def info(samples):
    return Embedder(samples / "sdlau.onnx", "cpu").info


def damaged_bytes(content, count):
    rng = random.Random(0)
    for _ in range(count * EFFORT):
        changed = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at, length = rng.randrange(len(changed) + 1), rng.choice([0, 1, 1, 4, 30])
            piece = rng.choice([rng.choice(TOKENS), rng.randbytes(length), content[at // 2 :][:length], b""])
            changed[at : at + length] = piece
        yield bytes(changed)


def damaged_records(record):
    """Each value, however deep, dropped and replaced by each of VALUES."""
    for key in range(len(record)) if isinstance(record, list) else record:
        inner = damaged_records(record[key]) if isinstance(record[key], (list, dict)) else ()
        for value in (*VALUES, *inner, ...):
            changed = copy.copy(record)
            changed[key] = value
            if value is ...:
                del changed[key]
            yield changed


def check(name, cases, read):
    outcomes = set()
    for case in cases:
        try:
            read(case)
            outcomes.add("read")
        except (InputError, OSError) as error:  # any other would be reported as our bug
            assert name in str(error), case
            outcomes.add("refused")
        except Exception as error:
            raise AssertionError(f"on {case!r:.300}") from error
    assert outcomes == {"read", "refused"}


def saved(path, content):
    path.write_bytes(content)
    return path


def test_the_model_record(info):
    def read(text):
        got = ModelInfo.from_metadata({"vreid_infer": text}, "m.onnx")
        assert np.isfinite(as_input(prepare_batch([np.ones((5, 4, 3), np.uint8)], got), got)).all()
        assert not got.calibration or all(-1 <= got.calibration.threshold(n) <= 1 for n in (0, 9, 10**9))
        assert hash(got) == hash(ModelInfo.from_metadata(got.to_metadata(), ""))

    text = info.to_metadata()["vreid_infer"]
    check("m.onnx", map(json.dumps, damaged_records(json.loads(text))), read)
    check(
        "m.onnx",
        ["[" * 10**5, *(case.decode("latin-1") for case in damaged_bytes(text.encode(), 1000))],
        read,
    )


def test_an_engines_record(samples, tmp_path):
    def read(record):
        (tmp_path / "sdlau.engine.json").write_text(json.dumps(record))
        assert 1 <= read_engine(plan).max_batch <= 1024

    plan = Path(shutil.copy(samples / "sdlau.engine", tmp_path))
    check("sdlau.engine", damaged_records(json.loads((samples / "sdlau.engine.json").read_text())), read)


def test_manifests(tmp_path):
    def read(content):
        found = read_manifest(saved(tmp_path / "list.csv", content)).samples()
        assert found and all(sample.vehicle for sample in found)
        for sample in found:
            with contextlib.suppress(OSError):
                sample.path.stat()

    rows = b'path,id,camera,split\na.jpg,007,n,train\n"b,1.jpg",12,n,query\nc.jpg,12,s,gallery\n'
    check("list.csv", damaged_bytes(rows, 3000), read)


def test_tracks(tmp_path):
    def read(content):
        for track, (frames, boxes) in read_tracks(saved(tmp_path / "tracks.txt", content)).by_id.items():
            assert min(track, *frames) >= 0 and frames.tolist() == sorted(set(frames.tolist()))
            assert np.isfinite(boxes).all() and (boxes[:, :2] <= boxes[:, 2:]).all()

    check(
        "tracks.txt",
        damaged_bytes(b"frame,id\n1,1,10,20,30.5,40,1,-1\n2,1,11,20,30,40\n2,7,-5,0,9,9\n", 3000),
        read,
    )


def test_capture_times(tmp_path):
    def read(content):
        for _, time in read_captures(saved(tmp_path / "list.csv", content)).values():
            assert time is None or np.isfinite(time)

    rows = b"path,time\na.jpg,2026-05-01T08:30+02:00\nb.jpg,13/05/2026 8:30 PM\nc.jpg,1777624200.5\n"
    check("list.csv", damaged_bytes(rows, 2000), read)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts", "v.avi"])
def test_videos(tmp_path, name):
    def read(content):
        recording = Recording(str(saved(tmp_path / name, content)))
        frames = [(*frame[:2], frame.pixels()) for frame in recording.frames(recording.contents.timeline)]
        numbers = [number for number, _, _ in frames]
        assert numbers == sorted(set(numbers)) and all(0 <= seconds < np.inf for _, seconds, _ in frames)

    whole = Path(record_video(tmp_path / name, STEADY)).read_bytes()
    check(name, [b"", *damaged_bytes(whole, 100)], read)


def test_vector_files(samples, info, tmp_path):
    def read(content):
        keys, vectors = read_vectors(saved(tmp_path / "v.npz", content), info)
        assert keys == expected[0] and np.array_equal(vectors, expected[1])

    expected = read_vectors(samples / "vectors.npz", info)
    check("v.npz", damaged_bytes((samples / "vectors.npz").read_bytes(), 1000), read)


def use_gallery(path, info):
    with Gallery(path, info) as gallery:
        for options in {}, {"cameras": "north", "since": 101}, {"rerank": True}:
            hits = gallery.search(np.eye(2, 16), 12, **options)
            assert np.isfinite(hits.scores).all() and all(isinstance(key, str) for key in hits.keys[0])
        assert len(gallery) >= 0 and len(gallery.items()) <= 12
        gallery.thumbnail("crops/0/20.png")
        gallery.add(np.ones((9, 16)), [*"abcdefgh", "crops/1/20.png"], "north", replace=True)
        assert gallery.search(np.ones(16), 1).scores[0, 0] == pytest.approx(1)


def test_a_gallerys_bytes(samples, info, tmp_path):
    whole, rng = (samples / "cars.gallery").read_bytes(), random.Random(0)
    filled = np.flatnonzero(np.frombuffer(whole, np.uint8)).tolist()
    places = rng.choices(filled, k=600 * EFFORT)
    cases = (whole[:at] + rng.randbytes(1) + whole[at + 1 :] for at in places)

    def read(content):
        for leftover in tmp_path.iterdir():
            leftover.unlink()
        use_gallery(saved(tmp_path / "g.db", content), info)

    check("g.db", cases, read)


def test_a_gallerys_cells(samples, info, tmp_path):
    def read(case):
        path = shutil.copy(samples / "cars.gallery", tmp_path / "g.db")
        with contextlib.closing(sqlite3.connect(path)) as db, contextlib.suppress(sqlite3.IntegrityError), db:
            db.execute(*case)
        use_gallery(path, info)

    with contextlib.closing(sqlite3.connect(samples / "cars.gallery")) as db:
        columns = db.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        ).fetchall()
    cases = [
        (statement.format(table, column, f"(SELECT rowid FROM {table} LIMIT 1 OFFSET {row})"), values)
        for table, column in columns
        for row in (0, 2)
        for statement, values in (
            ("DELETE FROM {0} WHERE rowid = {2}", ()),
            *(
                ("UPDATE {} SET {} = ? WHERE rowid = {}", [value])
                for value in (None, -1, 5, 2**62, 0.5, "{}", b"x")
            ),
        )
    ]
    check("g.db", cases, read)
