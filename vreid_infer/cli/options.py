"""The options that several commands take, and the types of their values."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import datetime
from pathlib import Path

from vreid_infer.embedder import Embedder
from vreid_infer.ingest.makers import named_maker

MODEL_HELP = "small (the default), large, a model file or a training run's folder"


def add_model_options(parser: ArgumentParser) -> None:
    """Add --model, --device and --threads, which `open_embedder` reads."""
    group = parser.add_argument_group("model")
    group.add_argument("--model", type=Path, help=MODEL_HELP)
    group.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    group.add_argument("--threads", type=positive, help="cores to use (default: all)")


def open_embedder(args: Namespace, stored: Path | None = None) -> Embedder:
    """The Embedder that the options of `add_model_options` ask for.

    Without --model, it is the named model that made the vectors in `stored`, if there is one.
    """
    model = args.model or (stored and named_maker(stored))
    return Embedder(model, args.device, args.threads)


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
