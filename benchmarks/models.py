"""Trains the models that benchmarks need, once."""

from pathlib import Path

from benchmarks.options import Options
from vreid_infer.models.formats import RUN_MODEL
from vreid_infer.train.loop import train
from vreid_infer.train.recipes import resolve

QUICK = dict(backbone="resnet10t", stages=3, size=48, pretrained=False, max_steps=2, batch_vehicles=4)


def trained(options: Options, name: str, model: str, **changes: object) -> Path:
    folder = options.runs / name
    if not (folder / RUN_MODEL).exists() or (folder / "resume.safetensors").exists():
        train(
            options.data,
            folder,
            *resolve(model, **changes | options.size({}, QUICK)),
            device="cpu",
            resume=True,
        )
    return folder / RUN_MODEL
