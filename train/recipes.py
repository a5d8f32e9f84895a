"""The named recipes, as changes to the defaults in `settings`."""

from dataclasses import fields
from typing import Any

from vreid_infer.support.errors import InputError
from vreid_infer.train.settings import Architecture, Recipe

MODELS: dict[str, dict[str, Any]] = {
    "sdlau": {},
    "baseline": dict(
        shallow_attention=False, deep_attention=False, stripes=False, retinex=False, triplet_weight=0.0
    ),
    "lfasm": dict(model="lfasm", neck=True, match_weight=1.0),
}

RECIPES: dict[str, dict[str, Any]] = {
    "sdlau": {},
    "lfasm": dict(
        size=256,
        retinex=False,
        epochs=100,
        batch_vehicles=8,
        batch_images=2,
        optimiser="sgd",
        lr=1e-3,
        head_lr=5e-3,
        weight_decay=5e-4,
        schedule="cosine",
        identity_loss="arcface",
        dropout=0.5,
        triplet_weight=0.0,
        erase=0.0,
    ),
    # For large data sets on a GPU.
    "modern": dict(
        size=256,
        last_stride=1,
        pooling="gem",
        neck=True,
        epochs=60,
        batch_vehicles=16,
        batch_images=4,
        lr=3.5e-4,
        head_lr=1e-3,
        weight_decay=0.02,
        schedule="cosine",
        warmup=0.05,
        average=0.999,
        label_smoothing=0.1,
        distort=0.5,
    ),
    # For a few hundred vehicles on a CPU. The bundled model is SDLAU under this recipe.
    "small": dict(
        stages=3,
        size=88,
        neck=True,
        stripes=False,
        ptn=False,
        local_width=16,
        epochs=50,
        average=0.99,
        batch_vehicles=32,
        batch_images=2,
        lr=2e-4,
        head_lr=1e-3,
        weight_decay=0.02,
        schedule="cosine",
        warmup=0.05,
        identity_weight=0.0,
        triplet_weight=0.0,
        contrastive_weight=1.0,
        erase=0.3,
        distort=1.0,
        repaint=0.25,
    ),
}


def resolve(model: str = "sdlau", recipe: str | None = None, **changes: Any) -> tuple[Architecture, Recipe]:
    """The settings of a model under a recipe (by default its paper's), with `changes` on top."""
    recipe = recipe or ("lfasm" if model == "lfasm" else "sdlau")
    if model not in MODELS or recipe not in RECIPES:
        raise InputError(
            f"expected a model of {list(MODELS)} and a recipe of {list(RECIPES)}, got {model}, {recipe}"
        )
    values = {**RECIPES[recipe], **MODELS[model], **changes}
    design = Architecture(**{f.name: values.pop(f.name) for f in fields(Architecture) if f.name in values})
    if foreign := [name for name in changes if hasattr(design, name) and name not in design.applicable()]:
        raise InputError(f"{model} has no part '{foreign[0]}'. Leave that setting out, or change the model.")
    return design, Recipe(**values)
