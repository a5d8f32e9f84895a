"""The named recipes, as changes to the defaults in `settings`."""

from dataclasses import asdict, fields
from typing import Any

from vreid_infer.datasets.dataset import Dataset, by_vehicle
from vreid_infer.support.errors import InputError
from vreid_infer.train.settings import SIGLIP, Architecture, Recipe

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
    # For a few hundred vehicles, or a CPU.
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
# For a model that knows vehicles already, and so should move little.
RECIPES["tune"] = RECIPES["small"] | dict(epochs=15, lr=5e-5, head_lr=2e-4, distort=0.7)
# For VeRi-776 or as much data, on a GPU. It has not been run to its end.
RECIPES["transformer"] = RECIPES["modern"] | dict(
    backbone=SIGLIP,
    size=224,
    dim=768,
    retinex=False,
    pooling="average",
    shallow_attention=False,
    deep_attention=False,
    stripes=False,
    lr=1e-5,
    head_lr=3.5e-4,
    weight_decay=0.05,
    freeze=0.1,
    contrastive_weight=0.5,
)
# For a transformer with few vehicles, or on a CPU: only its last layers learn.
RECIPES["frozen"] = RECIPES["transformer"] | dict(
    epochs=10,
    freeze=0.85,
    average=0.99,
    identity_weight=0.0,
    triplet_weight=0.0,
    contrastive_weight=1.0,
    batch_images=2,
    head_lr=1e-4,
)

MANY_VEHICLES = 500  # VeRi-776 trains on 576
MANY_IMAGES = 10_000


def choose_recipe(data: Dataset, on_gpu: bool, transformer: bool, tuning: bool) -> tuple[str, str]:
    """The name of the recipe that suits a run, and the reason as a phrase."""
    samples = [*data.train, *data.unsplit]
    vehicles = len(by_vehicle(samples))
    reason = f"{len(samples):,} images of {vehicles:,} vehicles on a {'GPU' if on_gpu else 'CPU'}"
    is_big = on_gpu and vehicles >= MANY_VEHICLES and len(samples) >= MANY_IMAGES
    if transformer:
        return "transformer" if is_big else "frozen", f"a transformer and {reason}"
    if is_big:
        return "modern", reason
    return ("tune", f"fine-tuning with {reason}") if tuning else ("small", reason)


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


def recipe_matching(settings: dict[str, Any], changes: dict[str, Any]) -> str | None:
    """The recipe that, with `changes` on top, gives a run's stored way of training. None if none does."""
    for name in RECIPES if settings else ():
        _, recipe = resolve(recipe=name, **changes)
        if all(settings.get(key, value) == value for key, value in asdict(recipe).items()):
            return name
    return None
