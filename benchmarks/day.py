"""A day of clips from each of several cameras: memory while indexing, then the gallery's commands."""

import time
from pathlib import Path

import numpy as np

from benchmarks.commands import VREID, launch, print_cost
from benchmarks.options import Options
from benchmarks.timing import THREADS
from benchmarks.vehicles import false_matches, print_rates
from vreid_infer import Embedder, Gallery, Tracker, index_videos
from vreid_infer.ingest.clip_names import find_videos
from vreid_infer.retrieval.storage.settings import write_setting

QUARTERS = 4
DRAWS = 4


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def index_cameras(clips: Path, detector: Path, gallery: Gallery) -> None:
    embedder, tracker = Embedder(None, "cpu", THREADS), Tracker(detector, "cpu", THREADS)
    for camera in sorted(clips.iterdir()):
        videos, start, held, skipped = find_videos(camera), time.perf_counter(), [], 0
        for quarter in np.array_split(videos, QUARTERS):
            skipped += len(index_videos(gallery, embedder, quarter, tracker).unreadable)
            held.append(f"{resident_mib():.0f}")
        seconds = time.perf_counter() - start
        print(
            f"{camera.name}: {len(videos)} clips, {skipped} unreadable, in {seconds:.0f} s; "
            f"MiB after each quarter: {', '.join(held)}; {len(gallery):,} sightings so far",
            flush=True,
        )


def unseen_traffic(gallery: Gallery, span: int, rng: np.random.Generator) -> list[list[float]]:
    """The moving vehicles of half of the spans of so many seconds are taken to be absent from the others."""
    sightings = gallery.sightings()
    spans = np.array([one.start // span for one in sightings])
    is_known = np.isin(spans, rng.permutation(np.unique(spans))[: len(set(spans)) // 2])
    known = Gallery()
    with gallery.records() as source, known.records(write=True) as target:
        keys = [one.key for one, is_kept in zip(sightings, is_known, strict=True) if is_kept]
        known_details = [details for _, details in source.described(keys)]
        write_setting(target.db, "dim", source.settings.dim)
        target.add(source.vectors(keys), list(map(source.get, keys)), details=known_details)
    absent = [
        one for one, is_kept in zip(sightings, is_known, strict=True) if not is_kept and not one.is_still
    ]
    queries, cameras = gallery.vectors(one.key for one in absent), np.array([one.camera for one in absent])
    is_new = known.search(queries, 1).scores[:, 0] < 0.9999  # a stalled camera sends one clip twice
    return false_matches(known, queries[is_new], cameras[is_new])


def run(options: Options) -> None:
    if not options.clips:
        return print("skipped: pass --clips")
    detector = options.source.absolute().parent / "detectors/yolox_nano.onnx"
    path = options.runs.absolute() / "day.gallery"
    with Gallery(path) as gallery:
        index_cameras(options.clips, detector, gallery)
        rng = np.random.default_rng(0)
        for name, span in ("five minutes", 300), ("hours", 3600):
            print(f"Queries from other {name}")
            print_rates([unseen_traffic(gallery, span, rng) for _ in range(DRAWS)])
        info, key = gallery.info(), gallery.items()[0].key
    print(f"{info.items:,} sightings in {info.bytes / 1e6:.0f} MB")

    clips = options.clips.absolute()
    noon = time.strftime("%Y-%m-%dT%H:%M", time.localtime((info.first + info.last) / 2))
    for command in (
        ["gallery", "backup", path, "-o", "g"],
        ["gallery", "info", "g"],
        ["index", clips, "--detector", detector, "-o", "g"],
        ["search", "--key", key, "--gallery", "g"],
        ["vehicles", "g", "--csv", "v.csv", "--html", "v.html"],
        ["calibrate", "--gallery", "g"],
        ["gallery", "export", "g", "-o", "export"],
        ["gallery", "upgrade", "g", "-o", "new", "--model", "small", "--threads", THREADS],
        ["gallery", "move", "g", clips, "export"],
        ["gallery", "expire", "g", "--before", noon],
    ):
        name = " ".join(command[: 1 + (command[0] == "gallery")])
        print_cost(f"vreid {name}", *launch(VREID, *command, folder=options.scratch))
