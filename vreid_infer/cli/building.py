"""The commands that make and inspect models: train, export and explain."""

import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from vreid_infer.cli.common import DATA_HELP, AddCommand, add_subset, command, positive, typical_crops
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.embedder import BUNDLED_MODEL
from vreid_infer.export.targets import TARGETS
from vreid_infer.models.record import PRECISIONS
from vreid_infer.support.errors import InputError
from vreid_infer.support.system import require_extra
from vreid_infer.train.recipes import MODELS, RECIPES, resolve
from vreid_infer.train.settings import Architecture, Recipe

SOURCE_HELP = "a checkpoint, a training run's folder or our ONNX (default: the bundled model)"


def add_commands(add: AddCommand) -> None:
    parser = command(add, "train", train)
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets model.safetensors")
    parser.add_argument("--model", choices=MODELS, default=SUPPRESS, help="default: sdlau")
    parser.add_argument("--recipe", choices=RECIPES, help="sets the flags below (default: the model's paper)")
    parser.add_argument("--init", type=Path, metavar="CHECKPOINT", help="fine-tune this model")
    parser.add_argument(
        "--teacher", type=Path, metavar="CHECKPOINT", help="distil this model into the new one"
    )
    add_subset(parser)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--workers", type=int, help="loader processes (default: 0, or up to 8 for a GPU)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR, if it has begun")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    _add_settings(parser, Architecture)
    _add_settings(parser, Recipe)

    parser = command(add, "export", export)
    parser.add_argument("source", type=Path, nargs="?", default=BUNDLED_MODEL, help=SOURCE_HELP)
    parser.add_argument(
        "-o", "--out", required=True, type=Path, help="OUT.onnx, OUT.engine, or a host's folder"
    )
    parser.add_argument("--target", choices=TARGETS, help="default: onnxruntime, or tensorrt for an engine")
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="default: fp16 for TensorRT and Triton, else fp32"
    )
    parser.add_argument(
        "--calibration", type=Path, metavar="DATA", help="crops to calibrate INT8 and to check on"
    )
    parser.add_argument("--plugin", action="store_true", help="run LFASM's warp in the TensorRT plugin")
    parser.add_argument("--graph-retinex", action=BooleanOptionalAction, help="default: on for GPU targets")
    parser.add_argument(
        "--max-batch", type=positive, help="of an engine or host (default: 64, less above size 256)"
    )
    parser.add_argument("--device", default="auto", help="cuda:N, the GPU to build an engine on")

    parser = command(add, "explain", explain)
    parser.add_argument("first", type=Path, metavar="A.jpg")
    parser.add_argument(
        "second", type=Path, nargs="?", metavar="B.jpg", help="adds the correspondences with A"
    )
    parser.add_argument("-o", "--out", required=True, type=Path, metavar="OUT.png")
    parser.add_argument("--model", type=Path, default=BUNDLED_MODEL, help="a .onnx or .safetensors file")


def train(args: Namespace) -> None:
    """Train a model on labelled images."""
    given = {
        f.name: getattr(args, f.name) for f in (*fields(Architecture), *fields(Recipe)) if f.name in args
    }
    data = read_dataset(args.data, args.subset)
    require_extra("train")
    from vreid_infer.train import loop
    from vreid_infer.train.models.checkpoint import load_checkpoint

    if args.init:
        own = load_checkpoint(args.init).design
        if clashes := [name for name, value in given.items() if getattr(own, name, value) != value]:
            raise InputError(f"--init keeps its checkpoint's architecture. Leave out {_flag(clashes[0])}.")
        given = {name: value for name, value in given.items() if not hasattr(own, name)}
        given["model"] = own.model if own.model in MODELS else "sdlau"  # which picks the default recipe
    design, recipe = resolve(recipe=args.recipe, **given)
    loop.train(
        data,
        args.out,
        args.init or design,
        recipe,
        teacher=args.teacher,
        device=args.device,
        workers=args.workers,
        resume=args.resume,
        overwrite=args.overwrite,
    )


def export(args: Namespace) -> None:
    """Convert a model to ONNX, an engine or a host's folder, and keep the result if it agrees."""
    from vreid_infer.export import convert

    crops = typical_crops(args.calibration) if args.calibration else []
    options = ("target", "precision", "plugin", "graph_retinex", "max_batch", "device")
    parity = convert.export(
        args.source, args.out, crops=crops, **{name: getattr(args, name) for name in options}
    )
    checked = f"{parity.crops} {'crops' if crops else 'drawn vehicles'}"
    cosines = f"mean {parity.mean:.5f}, worst {parity.worst:.5f}"
    print(f"wrote {args.out}; cosine to the source on {checked}: {cosines}", file=sys.stderr)


def explain(args: Namespace) -> None:
    """Draw what a model attends to in an image, and which parts of two images correspond."""
    require_extra("train")
    from vreid_infer.train.inference.explain import draw_explanation

    draw_explanation(args.model, [path for path in (args.first, args.second) if path], args.out)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _add_settings(parser: ArgumentParser, settings: type[Architecture] | type[Recipe]) -> None:
    """A flag for each field. One that is not given stays out of the result, so the recipe decides."""
    group = parser.add_argument_group(settings.__name__.lower())
    for option in fields(settings):
        if option.name == "model" or option.metadata["only"] == "fastreid":
            continue
        kind: dict[str, Any] = {"action": BooleanOptionalAction}
        if not isinstance(option.default, bool):
            choices = option.metadata["choices"]
            kind = {"type": type(option.default), "choices": choices, "metavar": None if choices else "X"}
        group.add_argument(_flag(option.name), default=SUPPRESS, help=option.metadata["help"], **kind)
