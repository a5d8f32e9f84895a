"""`vreid adapt`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vreid_infer.cli.inputs import crops_or_tracks, is_gallery
from vreid_infer.cli.options import add_model_options, add_track_options
from vreid_infer.cli.printing import list_unreadable, progress_bar, tell
from vreid_infer.ingest.makers import named_maker
from vreid_infer.support.errors import RunError


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "data", type=Path, help="a gallery, a folder for each track, a manifest, or videos with tracks"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.onnx")
    parser.add_argument(
        "--floats", action="store_true", help="write a named model in floats, which `export` can convert"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace another model at OUT")
    add_track_options(parser)


def run(args: Namespace) -> None:
    """Fit a model to your own cameras, from tracks and without labels."""
    from vreid_infer.export.adapting import adapt

    with crops_or_tracks(args) as data, progress_bar("adapt", "image") as advance:
        outcome = adapt(
            data,
            args.out,
            args.model or (named_maker(args.data) if is_gallery(args.data) else None),
            device=args.device,
            threads=args.threads,
            floats=args.floats,
            overwrite=args.overwrite,
            progress=advance,
        )
    list_unreadable(outcome.unreadable)
    scores = f"{outcome.before:.1%} before, {outcome.after:.1%} after"
    print(f"mAP on {outcome.kept_aside} tracks kept aside: {scores}")
    if not outcome.helped:
        raise RunError("that is no clear gain, so nothing was written. Give more tracks, or keep the model.")
    tell(f"wrote {args.out}, from {outcome.learned_from} tracks; its vectors need a gallery of their own")
