"""What to train and how. Each field is a flag of `vreid train`; importing this loads no torch."""

from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


def _option(default: T, text: str, *choices: T) -> T:
    return field(default=default, metadata={"help": text, "choices": choices or None})


@dataclass(frozen=True)
class Architecture:
    """The defaults are the SDLAU paper's."""

    backbone: str = _option("resnet50", "a timm ResNet, optionally with a weights tag")
    stages: int = _option(4, "backbone stages to keep", 3, 4)
    size: int = _option(384, "input side in pixels")
    dim: int = _option(512, "vector length")
    retinex: bool = _option(True, "Retinex preprocessing")
    shallow_attention: bool = _option(True, "the attention unit after the first stage")
    deep_attention: bool = _option(True, "the attention unit after the second stage")
    stripes: bool = _option(True, "the three-stripe channel-attention branch")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the SDLAU paper's."""

    epochs: int = _option(80, "passes over the training images")
    max_steps: int = _option(0, "stop after this many batches; 0 sets no limit")
    batch_vehicles: int = _option(6, "vehicles in a batch")
    batch_images: int = _option(3, "images of each vehicle in a batch")
    lr: float = _option(1e-4, "learning rate of the backbone")
    head_lr: float = _option(1e-4, "learning rate of the new layers")
    weight_decay: float = _option(0.0, "weight decay")
    schedule: str = _option("step", "steps at epoch 20 and every 15 after, or warm-up and cosine", "step", "cosine")
    step_factor: float = _option(0.1, "what each step multiplies the rates by")
    identity_weight: float = _option(1.0, "weight of the cross-entropy loss")
    triplet_weight: float = _option(1.0, "weight of the batch-hard triplet loss; 0 turns it off")
    contrastive_weight: float = _option(0.0, "weight of the supervised contrastive loss")
    distill_weight: float = _option(1.0, "weight of the distillation loss, given a teacher")
    flip: bool = _option(True, "random horizontal flips")
    erase: float = _option(0.5, "share of images with a random patch erased")
    distort: float = _option(0.0, "strength of random viewpoint, colour, light and blur changes, 0 to 1")
    repaint: float = _option(0.0, "share of a batch's vehicles that are recoloured copies of the others")
    pretrained: bool = _option(True, "start from ImageNet weights")
    mixed_precision: bool = _option(True, "compute in 16 bits where the hardware has it")
    validate_every: int = _option(5, "epochs between validations and checkpoints")
    seed: int = _option(0, "seed of the initial weights, batches and augmentation")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            low = {"epochs": 1, "validate_every": 1, "batch_vehicles": 2, "batch_images": 2}.get(name, 0)
            high = {"erase": 1, "distort": 1, "repaint": 0.5}.get(name, 2**31)
            if not isinstance(value, str) and not low <= value <= high:
                raise ValueError(f"expected {name} from {low} to {high}, got {value}")
