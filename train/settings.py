"""What to train and how. Each field is a flag of `vreid train`; importing this loads no torch."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from vreid_infer.support.checks import require_choice, require_number
from vreid_infer.support.errors import InputError

T = TypeVar("T")
SIGLIP = "siglip2"  # the backbone of `large`


def _option(default: T, text: str, *choices: T, only: str | None = None) -> T:
    return field(default=default, metadata={"help": text, "choices": choices or None, "only": only})


def _check_choices(settings: Any) -> None:
    for option in fields(settings):
        if choices := option.metadata["choices"]:
            require_choice(option.name, getattr(settings, option.name), choices)


@dataclass(frozen=True)
class Architecture:
    """Which network to build. The defaults are the SDLAU paper's."""

    model: str = _option("sdlau", "the architecture", "sdlau", "lfasm", "fastreid", "fused")
    backbone: str = _option("resnet50", f"{SIGLIP}, or a timm model with any weights tag")
    stages: int = _option(4, "backbone stages to keep", 3, 4)
    last_stride: int = _option(2, "stride of a ResNet's fourth stage", 1, 2)
    size: int = _option(384, "input side in pixels")
    dim: int = _option(512, "vector length")
    retinex: bool = _option(True, "Retinex preprocessing")
    pooling: str = _option("average", "pooling of the last map", "average", "gem")
    neck: bool = _option(False, "batch normalisation of the vector")
    shallow_attention: bool = _option(True, "the attention unit after the first stage", only="sdlau")
    deep_attention: bool = _option(True, "the attention unit after the second stage", only="sdlau")
    stripes: bool = _option(True, "the three-stripe channel-attention branch", only="sdlau")
    ptn: bool = _option(True, "the perspective transformer", only="lfasm")
    local_features: bool = _option(True, "the local-feature net", only="lfasm")
    local_width: int = _option(64, "channels of the local net's first stage", 16, 32, 64, only="lfasm")
    ctl: bool = _option(True, "the CTL gate", only="lfasm")
    ibn: bool = _option(False, "instance norm on half of the early channels", only="fastreid")
    non_local: int = _option(0, "inner width of the non-local blocks, or 0", only="fastreid")

    def __post_init__(self) -> None:
        _check_choices(self)

    def options(self) -> dict[str, Any]:
        """The fields that this model has, but that a model record has no field of its own for."""
        return {k: v for k, v in self.applicable().items() if k not in ("model", "size", "dim", "retinex")}

    def applicable(self) -> dict[str, Any]:
        """The fields that this model has."""
        return {
            f.name: getattr(self, f.name) for f in fields(self) if f.metadata["only"] in (None, self.model)
        }


@dataclass(frozen=True)
class Recipe:
    """How to train a network. The defaults are the SDLAU paper's."""

    epochs: int = _option(80, "passes over the training images")
    max_steps: int = _option(0, "stop after this many batches; 0 sets no limit")
    batch_vehicles: int = _option(6, "vehicles in a batch, for each process")
    batch_images: int = _option(3, "images of each vehicle in a batch")
    optimiser: str = _option("adam", "AdamW, or SGD with Nesterov momentum 0.9", "adam", "sgd")
    lr: float = _option(1e-4, "learning rate of the backbone")
    head_lr: float = _option(1e-4, "learning rate of the other layers")
    weight_decay: float = _option(0.0, "weight decay")
    schedule: str = _option(
        "step", "drop at epoch 20 and every 15 after, or follow a cosine", "step", "cosine"
    )
    step_factor: float = _option(0.1, "what each drop multiplies the rates by")
    warmup: float = _option(0.0, "share of the run over which the rates rise from zero")
    average: float = _option(0.0, "decay of the moving average of the weights; 0 keeps none")
    identity_loss: str = _option("cross-entropy", "the classification loss", "cross-entropy", "arcface")
    identity_weight: float = _option(1.0, "weight of the classification loss")
    label_smoothing: float = _option(0.0, "label smoothing of the classification loss")
    dropout: float = _option(0.0, "dropout before the classifier")
    triplet_weight: float = _option(1.0, "weight of the batch-hard triplet loss")
    match_weight: float = _option(0.0, "weight of the Siamese match loss")
    contrastive_weight: float = _option(0.0, "weight of the supervised contrastive loss")
    distill_weight: float = _option(1.0, "weight of the distillation loss, given --teacher")
    flip: bool = _option(True, "random horizontal flips")
    erase: float = _option(0.5, "share of images with a random patch erased")
    distort: float = _option(0.0, "strength of random viewpoint, colour, light and blur changes, 0 to 1")
    repaint: float = _option(0.0, "share of a batch's vehicles that are recoloured copies, 0 to 0.5")
    pretrained: bool = _option(True, "start from the backbone's published weights")
    freeze: float = _option(0.0, "share of the backbone's layers, from its input on, that do not learn")
    mixed_precision: bool = _option(True, "compute in 16 bits where the hardware has it")
    validate_every: int = _option(5, "epochs between validations")
    seed: int = _option(0, "seed of the initial weights, batches and augmentation")

    def __post_init__(self) -> None:
        _check_choices(self)
        lows = {"epochs": 1, "validate_every": 1, "batch_vehicles": 2, "batch_images": 2}
        shares = ("warmup", "label_smoothing", "dropout", "erase", "distort", "freeze")
        highs = {"repaint": 0.5, "average": 0.99999, **dict.fromkeys(shares, 1)}
        for name, value in vars(self).items():
            if not isinstance(value, (str, bool)):
                require_number(name, value, lows.get(name, 0), highs.get(name, 2**31))
        if not (self.identity_weight or self.triplet_weight or self.contrastive_weight or self.match_weight):
            raise InputError("expected at least one loss to have a weight above 0")
