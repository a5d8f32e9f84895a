"""`vreid train`. Each field of the architecture and of the recipe is a flag."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from dataclasses import Field, asdict, fields
from pathlib import Path
from typing import Any

from vreid_infer.cli.options import add_data_options
from vreid_infer.datasets.layouts import read_dataset
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra


def add_options(parser: ArgumentParser) -> None:
    from vreid_infer.train.recipes import MODELS, RECIPES
    from vreid_infer.train.settings import Architecture, Recipe

    add_data_options(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets model.safetensors")
    parser.add_argument("--model", choices=MODELS, default=SUPPRESS, help="default: sdlau")
    parser.add_argument("--recipe", choices=RECIPES, help="sets the flags below (default: the model's paper)")
    parser.add_argument("--init", type=Path, metavar="CHECKPOINT", help="fine-tune this model")
    parser.add_argument(
        "--teacher", type=Path, metavar="CHECKPOINT", help="distil this model into the new one"
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--workers", type=int, help="loader processes (default: 0, or up to 8 for a GPU)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR, if it has begun")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    _add_settings(parser, "architecture", fields(Architecture))
    _add_settings(parser, "recipe", fields(Recipe))


def run(args: Namespace) -> None:
    """Train a model on labelled images."""
    data = read_dataset(args.data, args.subset)
    require_extra("train")
    from vreid_infer.train.loop import train
    from vreid_infer.train.recipes import resolve
    from vreid_infer.train.settings import Architecture, Recipe

    names = [setting.name for setting in (*fields(Architecture), *fields(Recipe))]
    given = {name: getattr(args, name) for name in names if name in args}
    if args.init:
        given = _for_fine_tuning(given, args.init)
    design, recipe = resolve(recipe=args.recipe, **given)
    train(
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


def _for_fine_tuning(given: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """The given settings without those of the architecture, which must agree with the checkpoint's."""
    from vreid_infer.train.models.checkpoint import load_checkpoint
    from vreid_infer.train.recipes import MODELS

    design = asdict(load_checkpoint(checkpoint).design)
    for name, value in given.items():
        if name in design and design[name] != value:
            raise InputError(f"--init keeps its checkpoint's architecture. Leave out {_flag(name)}.")
    kept = {name: value for name, value in given.items() if name not in design}
    kept["model"] = design["model"] if design["model"] in MODELS else "sdlau"  # picks the default recipe
    return kept


def _add_settings(parser: ArgumentParser, title: str, settings: Sequence[Field[Any]]) -> None:
    """A flag for each field. One that is not given stays out of the result, so the recipe decides."""
    group = parser.add_argument_group(title)
    for setting in settings:
        if setting.name == "model" or setting.metadata["only"] == "fastreid":
            continue
        kind: dict[str, Any]
        if isinstance(setting.default, bool):
            kind = {"action": BooleanOptionalAction}
        else:
            choices = setting.metadata["choices"]
            kind = {"type": type(setting.default), "choices": choices, "metavar": None if choices else "X"}
        group.add_argument(_flag(setting.name), default=SUPPRESS, help=setting.metadata["help"], **kind)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
