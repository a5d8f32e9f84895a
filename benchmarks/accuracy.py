"""The bundled model beside untuned ImageNet networks."""

from collections.abc import Callable

import numpy as np
import timm
import torch

from benchmarks.conditions import CONDITIONS, Embed, score_conditions
from benchmarks.options import Options
from vreid_infer import Embedder, ModelInfo, evaluate
from vreid_infer.pixels.images import ImageInput
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.reports.drawing import draw_vehicle
from vreid_infer.support.arrays import Vectors

DRAWN = 80
UNTUNED = (
    ("Its backbone, untuned (ResNet-50, three stages, 88)", "resnet50", 3, 88),
    ("Untuned ResNet-50 at 224", "resnet50", 4, 224),
    ("Untuned ResNet-18 at 128", "resnet18", 4, 128),
)


def untuned(name: str, stages: int, size: int, pretrained: bool) -> Embed:
    net = timm.create_model(f"{name}.tv_in1k", pretrained, features_only=True, out_indices=[stages]).eval()
    mean, std = (torch.tensor(net.pretrained_cfg[key]) for key in ("mean", "std"))

    def embed(images: list[ImageInput]) -> Vectors:
        pixels = torch.from_numpy(prepare_batch(images, ModelInfo(name, size, 1, None))) / 255
        with torch.inference_mode():
            return net(((pixels - mean) / std).permute(0, 3, 1, 2))[0].mean((2, 3)).numpy()

    return embed


def side_views(embed: Embed) -> float:
    """Drawn vehicles: queries from behind, and a gallery from the side and front in other light."""
    uniform: Callable[[float, float], float] = np.random.default_rng(1).uniform
    rear = [draw_vehicle(n, uniform(10, 40), uniform(0.8, 1.1)) for n in range(100, 100 + DRAWN)]
    side = [
        draw_vehicle(n, uniform(70, 150), uniform(0.7, 1.1), uniform(8, 25)) for n in range(100, 100 + DRAWN)
    ]
    return evaluate(embed(rear), embed(side), range(DRAWN), range(DRAWN)).mAP


def run(options: Options) -> None:
    models = {"Bundled": Embedder(device="cpu").embed}
    for title, *network in options.size(UNTUNED, UNTUNED[:1]):
        models[title] = untuned(*network, pretrained=not options.quick)
    print(f"| mAP | {' | '.join(CONDITIONS)} | drawn side views |\n{'|---' * (len(CONDITIONS) + 2)}|")
    for title, model in models.items():
        scores = [metrics.mAP for metrics in score_conditions(model, options.data).values()]
        print(f"| {title} |", *(f"{100 * score:.1f} |" for score in (*scores, side_views(model))))
