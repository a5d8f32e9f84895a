"""The import command."""

import sys
from argparse import ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path

from vreid_infer.cli.common import AddCommand, command, positive
from vreid_infer.models.conventions import PRESETS, Convention, Triple
from vreid_infer.models.record import RESIZE_FILTERS
from vreid_infer.support.errors import InputError
from vreid_infer.support.system import require_extra


def add_commands(add: AddCommand) -> None:
    parser = command(add, "import", import_model)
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
    group = parser.add_argument_group("an ONNX model's input, instead of a preset or on top of one")
    group.add_argument("--mean", type=_triple, metavar="X[,X,X]", help="subtracted from pixels of 0 to 255")
    group.add_argument("--std", type=_triple, metavar="X[,X,X]", help="what they are then divided by")
    group.add_argument("--resize", choices=RESIZE_FILTERS, help="Pillow's two filters, or OpenCV's bilinear")
    group.add_argument("--bgr", action="store_true", default=None, help="it takes BGR")


def import_model(args: Namespace) -> None:
    """Convert another project's model into one that this library loads."""
    given = {name: getattr(args, name) for name in ("mean", "std", "resize", "bgr") if getattr(args, name)}
    if args.file.suffix.lower() == ".onnx":
        if not args.preset and not {"mean", "std", "resize"} <= given.keys():
            raise InputError(
                "expected --from, or --mean, --std and --resize: a guess would give useless vectors"
            )
        if args.gem_power is not None:
            raise InputError("--gem-power applies to checkpoints only. Leave it out.")
        from vreid_infer.export.importers.foreign_onnx import import_onnx

        preset = PRESETS.get(args.preset, Convention())
        info = import_onnx(args.file, args.out, replace(preset, size=args.size or preset.size, **given))
    else:
        if args.preset != "fastreid" or given or (args.size and args.size[0] != args.size[1]):
            raise InputError(
                f"{args.file}: a checkpoint takes only --from fastreid, a square --size and --gem-power. "
                "Export any other model to ONNX first."
            )
        require_extra("train")
        from vreid_infer.export.importers.fastreid import SIZE, import_fastreid

        info = import_fastreid(args.file, args.out, args.size[0] if args.size else SIZE, args.gem_power)
    batch = f", batches padded to {info.fixed_batch}" if info.fixed_batch else ""
    print(
        f"wrote {args.out}: {info.shape[0]}x{info.size} input, {info.dim}-d vectors{batch}", file=sys.stderr
    )


def _size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().partition("x")
    return positive(height), positive(width or height)


def _triple(text: str) -> Triple:
    values = [float(part) for part in text.split(",")]
    if len(values) not in (1, 3):
        raise ArgumentTypeError(f"expected one number or three, got {text!r}")
    first, second, third = values * (3 // len(values))
    return first, second, third
