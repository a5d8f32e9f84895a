"""Cuts the tracks of videos into a folder for each, which is how `train` and `adapt` read them."""

from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from vreid_infer.datasets.dataset import Dataset, Sample
from vreid_infer.ingest.clip_names import VIDEO_SUFFIXES
from vreid_infer.ingest.footage import Footage
from vreid_infer.ingest.track_pooling import crops_of_tracks

TRACK_SUFFIXES = ".txt", ".csv", ".tsv"
MIN_SIDE = 12  # pixels; less is a sliver at the frame's edge


def videos_with_tracks(source: Path) -> dict[Path, Path]:
    """Of one video or those below a folder, each that has a track file of its name, with that file."""
    pairs = {}
    for video in sorted(source.rglob("*")) if source.is_dir() else [source]:
        if video.suffix.lower() in VIDEO_SUFFIXES:
            spellings = (spelling for suffix in TRACK_SUFFIXES for spelling in (suffix, suffix.upper()))
            if tracks := next(filter(Path.is_file, map(video.with_suffix, spellings)), None):
                pairs[video] = tracks
    return pairs


def cut_tracks(tracks_by_video: Mapping[Path, Path], folder: Path, first_frame: int = 1) -> Dataset:
    """Write up to 16 crops of each track below `folder`. Each track of each video counts as a vehicle."""
    samples = []
    for number, (video, tracks_file) in enumerate(tracks_by_video.items()):
        footage = Footage(video, tracks_file, first_frame)
        if not footage.tracks:
            continue
        frames = footage.recording.frames(footage.timeline)
        for place, (track, _, _, crop, _) in enumerate(crops_of_tracks(frames, footage.tracks)):
            if crop is not None and min(crop.shape[:2]) >= MIN_SIDE:
                vehicle = f"{number}-{track}"
                file = folder / vehicle / f"{place:07}.png"
                file.parent.mkdir(exist_ok=True)
                Image.fromarray(crop).save(file, compress_level=1)
                samples.append(Sample(file, vehicle))
    return Dataset(unsplit=samples)
