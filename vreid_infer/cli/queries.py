"""What `vreid search` looks for: crops, stored keys, a watch list, or vehicles in a photo or a video."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vreid_infer.cli.inputs import embed_named, image_files, is_gallery, require_one_model
from vreid_infer.cli.options import add_detector_options, add_rate_option, open_detector
from vreid_infer.embedder import Embedder
from vreid_infer.ingest.clip_names import VIDEO_SUFFIXES
from vreid_infer.ingest.keys import key_of_file
from vreid_infer.pixels.boxes import crop_boxes
from vreid_infer.pixels.images import ImageInput, load
from vreid_infer.retrieval.gallery import Gallery
from vreid_infer.retrieval.stamps import TrackStamp
from vreid_infer.support.arrays import Pixels, Vectors
from vreid_infer.support.errors import InputError


class Queries(NamedTuple):
    """Q things to look for."""

    names: list[str]
    vectors: Vectors  # (Q, D)
    pictures: dict[str, ImageInput | None]  # by name, for those whose names are not files or stored keys
    are_stored: bool = False  # their names are keys of the gallery that is searched


def add_query_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "queries", nargs="*", type=Path, metavar="QUERY", help="a crop, folder, photo, video or watch list"
    )
    group = parser.add_argument_group("other ways to ask")
    group.add_argument("--key", action="append", help="a stored item, in place of QUERY; may be repeated")
    group.add_argument(
        "--box", action="append", type=_box, metavar="X1,Y1,X2,Y2", help="in QUERY's pixels; may be repeated"
    )
    group.add_argument("--at", type=_moment, metavar="MOMENT", help="in a video, such as 83.5 or 1:23.5")
    add_rate_option(group)
    add_detector_options(group)


def check_query_options(args: Namespace) -> None:
    """Refuse those that contradict each other, before any slow work."""
    if bool(args.queries) == bool(args.key):
        raise InputError("expected either a QUERY or --key, to say what to look for")
    if args.box and args.detector:
        raise InputError("expected either --box or --detector, got both")
    if args.key and (args.box or args.detector or args.at is not None):
        raise InputError("--box, --detector and --at apply to a QUERY. With --key, leave them out.")
    if (args.box or args.at is not None) and (len(args.queries) > 1 or args.queries[0].is_dir()):
        raise InputError("--box and --at apply to one photo or video. Give one QUERY.")
    for query in args.queries:
        if not query.exists():
            raise FileNotFoundError(f"{query}: no such file or folder")
        if args.at is None and query.suffix.lower() in VIDEO_SUFFIXES and query.is_file():
            raise InputError(f"{query}: expected a moment in this video. Pass --at, such as --at 1:23.")


def read_queries(args: Namespace, gallery: Gallery, embedder: Callable[[], Embedder]) -> Queries:
    """The queries that the options name. The model is opened only if they need it."""
    if args.box or args.detector:
        return _in_frames(args, embedder())
    if args.key or args.at is not None:
        keys = args.key or _keys_in_view(gallery, args.queries[0], args.at)
        if unknown := [key for key in keys if key not in gallery]:
            raise InputError(
                f"{args.gallery}: has no key {unknown[0]!r}. Give one in full, as a search shows it."
            )
        return Queries(keys, gallery.vectors(keys), {}, are_stored=True)
    if len(args.queries) == 1 and is_gallery(args.queries[0]):
        return _of_watch_list(args.queries[0], gallery)
    return Queries(*embed_named(embedder(), image_files(args.queries), skip_unreadable=False), {})


def _in_frames(args: Namespace, embedder: Embedder) -> Queries:
    detector = open_detector(args) if args.detector else None
    crops: dict[str, ImageInput | None] = {}
    vectors = []
    for file in image_files(args.queries):
        frame = load(file) if args.at is None else _frame_at(file, args)
        boxes = detector(frame, color="rgb")[:, :4] if detector else np.array(args.box)
        vectors.append(embedder.embed_boxes(frame, boxes, color="rgb"))
        place = str(file) if args.at is None else f"{file} at {args.at:g} s"
        for box, crop in zip(boxes, crop_boxes(frame, boxes), strict=True):
            name = f"{place} [{','.join(f'{edge:.0f}' for edge in box)}]"
            while name in crops:  # two boxes that round alike
                name += "'"
            crops[name] = np.array(crop)
    if not crops:
        raise InputError(f"the detector found no vehicle in {args.queries[0]}. Mark one with --box.")
    return Queries(list(crops), np.vstack(vectors), crops)


def _frame_at(video: Path, args: Namespace) -> Pixels:
    from vreid_infer.ingest.recording import read_frame

    return read_frame(video, args.at, fps=args.fps)[:, :, ::-1]


def _keys_in_view(gallery: Gallery, video: Path, seconds: float) -> list[str]:
    """The sightings from this video that were under way at a moment in it."""
    keys = []
    with gallery.records() as records:
        for item, details in records.described(records.keys_from(f"{key_of_file(video)}#")):
            stamp = TrackStamp.parse(item.stamp)
            if stamp and stamp.start is not None and item.time is not None:
                now = stamp.start + seconds
                if item.time <= now <= (details.end or item.time):
                    keys.append(item.key)
    if not keys:
        raise InputError(
            f"the gallery has no sighting from {video} at {seconds:g} s. Add --box or --detector."
        )
    return keys


def _of_watch_list(file: Path, gallery: Gallery) -> Queries:
    """One pooled query for each name, and one for each item without a name."""
    with Gallery(file) as watched:
        require_one_model(watched, gallery)
        keys = defaultdict(list)
        for sighting in watched.sightings():
            keys[sighting.name or sighting.key].append(sighting.key)
        if not keys:
            raise InputError(f"{file}: expected a watch list, but it is empty")
        vectors = np.array([watched.vectors(own).sum(0) for own in keys.values()])
        pictures: dict[str, ImageInput | None] = {
            name: watched.thumbnail(own[0]) or own[0] for name, own in keys.items()
        }
    return Queries(list(keys), vectors, pictures)


def _box(text: str) -> list[float]:
    edges = re.split(r"[,\s]+", text.strip("[] "))
    if len(edges) != 4 or not all(re.fullmatch(r"-?\d+(\.\d*)?", edge) for edge in edges):
        raise ArgumentTypeError(f"expected four numbers such as 120,80,310,240, got {text!r}")
    return list(map(float, edges))


def _moment(text: str) -> float:
    if not re.fullmatch(r"(\d+:){0,2}\d+(\.\d*)?", text):
        raise ArgumentTypeError(f"expected seconds, M:SS or H:MM:SS from the video's start, got {text!r}")
    return sum((float(part) * 60**power for power, part in enumerate(reversed(text.split(":")))), 0.0)
