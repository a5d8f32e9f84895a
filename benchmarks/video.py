"""From raw video to a gallery, beside boxmot's BotSort with the same detector and the same network."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np

from benchmarks.commands import VREID, launch, print_cost
from benchmarks.identity import idf1, read_mot
from benchmarks.options import Options
from benchmarks.timing import THREADS
from vreid_infer import Detector, Embedder, Gallery, Tracker, index_videos, track_video
from vreid_infer.pixels.overlaps import BoxRows

BOTSORTS = {
    "BotSort, default": {},
    # For a fixed camera and a weak detector.
    "BotSort, tuned": {
        "use_cmc": False,
        "track_high_thresh": 0.25,
        "new_track_thresh": 0.4,
        "track_buffer": 50,
    },
}


def at_1080p(video: Path, folder: Path) -> tuple[Path, BoxRows]:
    """The clip enlarged to 1320x1080 within a frame of 1920x1080, and its labels."""
    out, zoom = folder / f"large-{video.name}", 1080 / 288
    with av.open(str(video)) as source, av.open(str(out), "w") as target:
        stream = target.add_stream(
            "libx264", 25, {"preset": "veryfast", "crf": "18"}, width=1920, height=1080
        )
        for frame in source.decode(video=0):
            pixels = np.full((1080, 1920, 3), 114, np.uint8)
            pixels[:, :1320] = frame.to_ndarray(width=1320, height=1080, format="rgb24")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        target.mux(stream.encode())
    return out, read_mot(video.with_suffix(".txt")) * (1, 1, zoom, zoom, zoom, zoom)


def with_botsort(
    video: Path, gallery: Gallery, detector: Detector, embedder: Embedder, settings: dict
) -> BoxRows:
    """Each track's vector is the one that the tracker keeps, so nothing is embedded twice."""
    from boxmot import BotSort

    tracker, rows, vectors = BotSort(reid_model=embedder, frame_rate=25, **settings), [], {}
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for number, frame in enumerate(container.decode(video=0), 1):
            pixels = frame.to_ndarray(format="bgr24")
            found = detector(pixels, min_score=0.1)
            tracks = tracker.update(
                np.column_stack([found, np.full(len(found), 2)]).astype(np.float32), pixels
            )
            rows += [(number, row[4], *row[:4]) for row in np.asarray(tracks)]
            vectors |= {f"{video}#{track.id}": track.smooth_feat for track in tracker.active_tracks}
    gallery.add(list(vectors.values()), vectors)
    return np.array(rows)


def timed(work: Callable[[Path, Gallery], object], videos: list[Path], path: Path) -> tuple[float, list]:
    path.unlink(missing_ok=True)
    start = time.perf_counter()
    with Gallery(path) as gallery:
        results = [work(video, gallery) for video in videos]
    return time.perf_counter() - start, results


def run(options: Options) -> None:
    data, scratch = options.source.absolute().parent, options.scratch
    clips = sorted(data.glob("junction/labelled-*.mp4"))
    if not clips or not find_spec("boxmot"):
        return print("skipped: install boxmot, and put the folders junction and detectors beside the crops")
    file = data / "detectors/yolox_nano.onnx"
    detector, embedder = Detector(file, "cpu", THREADS), Embedder(None, "cpu", THREADS)
    sizes = {
        "352x288": [(clip, read_mot(clip.with_suffix(".txt"))) for clip in clips],
        "1920x1080": [at_1080p(clip, scratch) for clip in clips],
    }
    import boxmot.trackers  # noqa: F401  (so that its start is not timed)

    for size, pairs in sizes.items():
        videos, truths = map(list, zip(*pairs, strict=True))
        results = {}
        for name, every in ("ours", 0.125), ("ours, every frame", 0):
            tracker = Tracker(detector, "cpu", THREADS, detect_every=every)
            found = []
            for video in videos:
                track_video(video, tracker, scratch / "tracks.txt")
                found.append(read_mot(scratch / "tracks.txt"))
            index = lambda video, gallery, tracker=tracker: index_videos(gallery, embedder, video, tracker)  # noqa: E731
            results[name] = timed(index, videos, scratch / "g")[0], found
        for name, settings in BOTSORTS.items():
            work = partial(with_botsort, detector=detector, embedder=embedder, settings=settings)
            results[name] = timed(work, videos, scratch / "g")

        print(f"\n{len(videos)} clips at {size}")
        for name, (seconds, found) in results.items():
            score = idf1(zip(truths, found, strict=True))
            print(
                f"  {name:24} {seconds:6.2f} s {seconds / results['ours'][0]:6.1f}x   IDF1 {100 * score:.1f}"
            )
        for command, out in ("index", f"g{size}"), ("track", f"tracks{size}"):
            arguments = command, *videos, "--detector", file, "-o", out, "--threads", THREADS
            print_cost(f"vreid {command}", *launch(VREID, *arguments, folder=scratch))
