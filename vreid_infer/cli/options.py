"""The options that several commands take, and the types of their values."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.makers import named_maker
from vreid_infer.retrieval.gallery import Gallery

if TYPE_CHECKING:
    from vreid_infer.ingest.detection.detector import Detector
    from vreid_infer.ingest.tracking.tracker import Tracker

Options = _ActionsContainer  # a parser, or one of its groups
MODEL_HELP = "small (the default), large, a model file or a training run's folder"


def add_model_options(parser: ArgumentParser) -> None:
    """Add --model, --device and --threads, which `open_embedder` reads."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", type=Path, help=MODEL_HELP)
    add_device_options(group)


def add_device_options(parser: Options) -> None:
    """Add --device and --threads."""
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--threads", type=positive, help="cores to use (default: all)")


def open_embedder(args: Namespace, stored: Path | None = None) -> Embedder:
    """The Embedder that the options of `add_model_options` ask for.

    Without --model, it is the named model that made the vectors in `stored`, if there is one.
    """
    model = args.model or (stored and named_maker(stored))
    return Embedder(model, args.device, args.threads)


def existing_gallery(path: Path) -> Gallery:
    """Open a gallery, without making one of a name that was mistyped."""
    require_gallery_file(path)
    return Gallery(path)


def require_gallery_file(path: Path) -> None:
    """Refuse a name at which there is no file."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such gallery. Create it with `vreid index`.")


def add_detector_options(parser: Options, required: bool = False, tracking: bool = False) -> None:
    """Add --detector and --classes for `open_detector`, and --detect-every if it is for `tracking`."""
    parser.add_argument(
        "--detector", required=required, type=Path, metavar="FILE.onnx", help="YOLOX, Ultralytics or a DETR"
    )
    parser.add_argument(
        "--classes",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="A,B",
        help="the detector's classes to find, by number or name (default: vehicles)",
    )
    if tracking:
        parser.add_argument(
            "--detect-every", type=float, metavar="SECONDS", help="0 for every frame (default: 0.125)"
        )


def open_detector(args: Namespace) -> "Detector":
    """The detector that the options ask for."""
    from vreid_infer.ingest.detection.detector import Detector

    return Detector(args.detector, args.device, args.threads, classes=args.classes)


def open_tracker(args: Namespace) -> "Tracker":
    """A tracker around that detector."""
    from vreid_infer.ingest.tracking.tracker import DETECT_EVERY, Tracker

    every = DETECT_EVERY if args.detect_every is None else args.detect_every
    return Tracker(open_detector(args), args.device, args.threads, detect_every=every)


def add_rate_option(parser: Options) -> None:
    """Add --fps."""
    parser.add_argument("--fps", type=float, metavar="RATE", help="for a video without times of its own")


def add_filter_options(parser: ArgumentParser) -> None:
    """Add --camera, --since and --until."""
    parser.add_argument("--camera", action="append", help="only this camera's items; may be repeated")
    parser.add_argument("--since", type=moment, metavar="TIME", help="such as 2026-05-01 or 2026-05-01T08:30")
    parser.add_argument("--until", type=_end, metavar="TIME", help="a date alone includes that whole day")


def add_track_options(parser: ArgumentParser) -> None:
    """Add --tracks and --first-frame, which say where a video's vehicles are."""
    parser.add_argument(
        "--tracks", type=Path, metavar="FILE", help="a video's MOTChallenge text, or CSV with a header"
    )
    parser.add_argument(
        "--first-frame", type=int, choices=(0, 1), default=1, help="as the tracks count (default: 1)"
    )


def add_data_options(parser: ArgumentParser, required: bool = True) -> None:
    """Add the argument that names labelled images, and --subset."""
    parser.add_argument(
        "data",
        type=Path,
        nargs=None if required else "?",
        help="a manifest, a public benchmark or a folder of vehicle folders",
    )
    parser.add_argument("--subset", help="a public benchmark's test set, such as 1600, large or VD2-medium")


def positive(text: str) -> int:
    """An option's value as a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def moment(text: str) -> datetime:
    """An option's value as an ISO date or time, which is local unless it has an offset."""
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00"))  # which Python 3.10 needs
    except ValueError:
        raise ArgumentTypeError(
            f"expected a time such as 2026-05-01 or 2026-05-01T08:30, got {text!r}"
        ) from None


def _end(text: str) -> datetime:
    is_date_alone = len(text) <= len("2026-05-01")
    if is_date_alone:
        return moment(text) + timedelta(days=1, microseconds=-1)
    return moment(text)
