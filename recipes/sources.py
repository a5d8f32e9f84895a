"""The named models' training data, which lacks the held-out camera and twocam's validation split."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from vreid_infer import Sample, read_dataset
from vreid_infer.pixels.folders import find_images
from vreid_infer.pixels.images import ImageInput
from vreid_infer.reports.drawing import draw_vehicle

HELD_OUT_CAMERA = "06710"
CALIBRATION_TURNS = 32


class Sources(NamedTuple):
    """Labelled crops of three origins, and the folder that keeps what the recipes make."""

    twocam: list[Sample]
    tracks: list[Sample]
    classified: list[Sample]  # each is a vehicle of its own
    work: Path

    def samples(self) -> list[Sample]:
        """The crops of all three origins."""
        return [*self.twocam, *self.tracks, *self.classified]

    def calibration_crops(self) -> list[ImageInput]:
        """A fixed choice to calibrate INT8 on. The drawn vehicles keep vivid paint from being clipped."""
        rng = np.random.default_rng(0)
        crops: list[ImageInput] = []
        for turn in range(CALIBRATION_TURNS):
            for samples in self.twocam, self.tracks, self.classified:
                crops.append(samples[rng.integers(len(samples))].path)
            crops += [draw_vehicle(1000 + number, 37 * number) for number in (2 * turn, 2 * turn + 1)]
        return crops


def sources_from_command_line(description: str | None) -> Sources:
    """Read the four folders that every recipe takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("twocam", type=Path)
    parser.add_argument("tracks", type=Path, help="what mine_tracks wrote")
    parser.add_argument("classified", type=Path, help="the 4,800 crops of Zenodo's record 6634554")
    parser.add_argument("work", type=Path, help="keeps vectors and checkpoints between the recipes")
    args = parser.parse_args()

    cameras = [camera for camera in sorted(args.tracks.iterdir()) if camera.name != HELD_OUT_CAMERA]
    tracks = [Sample(crop, crop.parent.name) for camera in cameras for crop in find_images(camera)]
    crops = sorted(find_images(args.classified))
    classified = [Sample(crop, f"{crop.parent.name}/{crop.name}") for crop in crops]
    args.work.mkdir(parents=True, exist_ok=True)
    return Sources(list(read_dataset(args.twocam).train), tracks, classified, args.work)


def side_of(sample: Sample) -> float:
    """The side of a square with the crop's area."""
    with Image.open(sample.path) as image:
        return float((image.width * image.height) ** 0.5)
