"""`vreid train`. Each field of the architecture and of the recipe is a flag."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from dataclasses import Field, asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vreid_infer.cli.inputs import crops_or_tracks
from vreid_infer.cli.options import add_data_options, add_track_options
from vreid_infer.cli.printing import tell
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.support.errors import InputError
from vreid_infer.support.extras import require_extra

if TYPE_CHECKING:
    from vreid_infer.train.settings import Architecture, Recipe


def add_options(parser: ArgumentParser) -> None:
    from vreid_infer.train.recipes import MODELS, RECIPES
    from vreid_infer.train.settings import Architecture, Recipe

    add_data_options(parser)
    add_track_options(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets model.safetensors")
    parser.add_argument("--model", choices=MODELS, default=SUPPRESS, help="default: sdlau")
    parser.add_argument("--recipe", choices=RECIPES, help="sets the flags below (default: to suit the run)")
    parser.add_argument("--init", type=Path, metavar="MODEL", help="fine-tune small, large or a checkpoint")
    parser.add_argument("--teacher", type=Path, metavar="MODEL", help="distil this model into the new one")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: auto)")
    parser.add_argument("--workers", type=int, help="loader processes (default: 0, or up to 8 for a GPU)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in DIR, if it has begun")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in DIR")
    _add_settings(parser, "architecture", fields(Architecture))
    _add_settings(parser, "recipe", fields(Recipe))


def run(args: Namespace) -> None:
    """Train a model on labelled images, or on tracks."""
    with crops_or_tracks(args) as data:
        require_extra("train")
        from vreid_infer.train.loop import train

        design, recipe = _settings(args, data)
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


def _settings(args: Namespace, data: Dataset) -> "tuple[Architecture, Recipe]":
    """What the flags ask for, on top of the recipe that is named or else chosen."""
    from vreid_infer.train.inference.devices import torch_device
    from vreid_infer.train.models.backbones import is_transformer
    from vreid_infer.train.models.checkpoint import load_checkpoint
    from vreid_infer.train.recipes import choose_recipe, recipe_matching, resolve
    from vreid_infer.train.run_folder import begun_with
    from vreid_infer.train.settings import Architecture, Recipe

    names = [setting.name for setting in (*fields(Architecture), *fields(Recipe))]
    given = {name: getattr(args, name) for name in names if name in args}
    backbone = given.get("backbone")
    if args.init:
        start = load_checkpoint(args.init).design
        backbone = start.backbone
        given = _for_fine_tuning(given, asdict(start))

    name = args.recipe
    if not name and args.resume:  # the choice may have been another on the device where the run began
        name = recipe_matching(begun_with(args.out), given)
    if name:
        return resolve(recipe=name, **given)

    on_gpu = torch_device(args.device).type == "cuda"
    name, reason = choose_recipe(data, on_gpu, bool(backbone and is_transformer(backbone)), bool(args.init))
    settings = resolve(recipe=name, **given)
    tell(f"using --recipe {name}, for {reason}")
    return settings


def _for_fine_tuning(given: dict[str, Any], design: dict[str, Any]) -> dict[str, Any]:
    """The given settings without those of the architecture, which must agree with the model's `design`."""
    from vreid_infer.train.recipes import MODELS

    for name, value in given.items():
        if name in design and design[name] != value:
            raise InputError(f"--init keeps its checkpoint's architecture. Leave out {_flag(name)}.")
    kept = {name: value for name, value in given.items() if name not in design}
    kept["model"] = design["model"] if design["model"] in MODELS else "sdlau"  # LFASM has a loss of its own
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
