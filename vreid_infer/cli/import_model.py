"""`vreid import`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from vreid_infer.cli.options import positive
from vreid_infer.cli.printing import tell
from vreid_infer.models.conventions import PRESETS, Convention, Triple
from vreid_infer.models.formats import ONNX, format_named_by
from vreid_infer.models.record import RESIZE_FILTERS, ModelInfo
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra

FEEDING_OPTIONS = "mean", "std", "resize", "bgr"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a FastReID checkpoint, or another project's .onnx")
    parser.add_argument("--from", dest="preset", choices=PRESETS, help="the project that it came from")
    parser.add_argument(
        "-o", "--out", required=True, type=Path, help="OUT.safetensors for a checkpoint, else OUT.onnx"
    )
    parser.add_argument(
        "--size", type=_size, metavar="N|HxW", help="the input size, where the file leaves it open"
    )
    parser.add_argument(
        "--gem-power", type=float, metavar="P", help="for a checkpoint (default: its own, or 3)"
    )
    parser.add_argument("--output", metavar="NAME", help="which of an ONNX model's outputs is the embedding")
    parser.add_argument("--overwrite", action="store_true", help="replace another model at OUT")
    group = parser.add_argument_group("an ONNX model's input, instead of a preset or on top of one")
    group.add_argument("--mean", type=_triple, metavar="X[,X,X]", help="subtracted from pixels of 0 to 255")
    group.add_argument("--std", type=_triple, metavar="X[,X,X]", help="what they are then divided by")
    group.add_argument("--resize", choices=RESIZE_FILTERS, help="Pillow's two filters, or OpenCV's bilinear")
    group.add_argument("--bgr", action="store_true", default=None, help="it takes BGR")


def run(args: Namespace) -> None:
    """Convert another project's model into one that this library loads."""
    feeding = {name: getattr(args, name) for name in FEEDING_OPTIONS if getattr(args, name)}
    if format_named_by(args.file) is ONNX:
        info = _import_graph(args, feeding)
    else:
        info = _import_checkpoint(args, feeding)
    height, width, _ = info.shape
    padding = f", batches padded to {info.fixed_batch}" if info.fixed_batch else ""
    tell(f"wrote {args.out}: {height}x{width} input, {info.dim}-d vectors{padding}")


def _import_graph(args: Namespace, feeding: dict[str, Any]) -> ModelInfo:
    if not args.preset and not {"mean", "std", "resize"} <= feeding.keys():
        raise InputError("expected --from, or --mean, --std and --resize: a guess would give useless vectors")
    if args.gem_power is not None:
        raise InputError("--gem-power applies to checkpoints only. Leave it out.")
    from vreid_infer.export.importers.foreign_onnx import import_onnx

    preset = PRESETS.get(args.preset, Convention())
    convention = replace(preset, size=args.size or preset.size, **feeding)
    return import_onnx(args.file, args.out, convention, args.output, args.overwrite)


def _import_checkpoint(args: Namespace, feeding: dict[str, Any]) -> ModelInfo:
    is_oblong = args.size and args.size[0] != args.size[1]
    if args.preset != "fastreid" or feeding or args.output or is_oblong:
        raise InputError(
            f"{args.file}: a checkpoint takes only --from fastreid, a square --size and --gem-power. "
            "Export any other model to ONNX first."
        )
    require_extra("train")
    from vreid_infer.export.importers.fastreid import SIZE, import_fastreid

    side = args.size[0] if args.size else SIZE
    return import_fastreid(args.file, args.out, side, args.gem_power, args.overwrite)


def _size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().partition("x")
    return positive(height), positive(width or height)


def _triple(text: str) -> Triple:
    values = [float(part) for part in text.split(",")]
    if len(values) == 1:
        values *= 3
    if len(values) != 3:
        raise ArgumentTypeError(f"expected one number or three, got {text!r}")
    return values[0], values[1], values[2]
