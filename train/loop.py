"""The training loop."""

import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from vreid_infer.arrays import Vectors
from vreid_infer.dataset import Dataset
from vreid_infer.metrics import Metrics
from vreid_infer.preprocess import prepare_batch
from vreid_infer.system import PathLike, thread_count
from vreid_infer.train.backend import torch_device
from vreid_infer.train.batches import Batches
from vreid_infer.train.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.network import Network
from vreid_infer.train.objective import Objective
from vreid_infer.train.settings import Architecture, Recipe

CHECKPOINT_NAME = "model.safetensors"


def train(
    data: Dataset,
    out: PathLike,
    design: Architecture,
    recipe: Recipe,
    *,
    teacher: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> Metrics | None:
    """Train a model into `out`/model.safetensors, and return its last validation, if there was one."""
    checkpoint = Path(out, CHECKPOINT_NAME)
    if checkpoint.exists() and not overwrite:
        raise FileExistsError(f"{checkpoint} exists. Choose another --out, or pass --overwrite.")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    where = torch_device(device)
    data = data.for_training()
    torch.manual_seed(recipe.seed)
    network = create_network(design, recipe.pretrained)
    guide = load_checkpoint(teacher).to(where) if teacher else None
    batches = Batches(data.train, [network.info, *([guide.info] if guide else [])], recipe)
    objective = Objective(network, batches.classes, recipe).to(where, memory_format=torch.channels_last)
    steps = min(recipe.epochs * batches.steps_per_epoch, recipe.max_steps or 2**62)
    backbone = set(network.backbone.parameters())
    groups = [
        {"params": list(network.backbone.parameters()), "lr": recipe.lr},
        {"params": [p for p in objective.parameters() if p not in backbone], "lr": recipe.head_lr},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: rate_factor(recipe, step, steps, batches.steps_per_epoch)
    )
    workers = min(8, thread_count(None) - 1) if where.type == "cuda" else 0
    loader = DataLoader(batches, batch_size=None, sampler=range(steps), num_workers=workers)
    half = recipe.mixed_precision
    metrics = None
    with tqdm(loader, desc="train", unit="batch", mininterval=1, disable=None) as progress:
        for step, (pixels, labels) in enumerate(progress, 1):
            objective.train()
            with torch.autocast(where.type, torch.bfloat16, enabled=half):
                with torch.no_grad():
                    taught = guide(pixels[1].to(where)) if guide else None
                loss = objective(pixels[0].to(where), labels.to(where), taught)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            if step == steps or step % (recipe.validate_every * batches.steps_per_epoch) == 0:
                metrics = validate(network, data)
                save_checkpoint(network, checkpoint, asdict(recipe))
    return metrics


def rate_factor(recipe: Recipe, step: int, steps: int, steps_per_epoch: int) -> float:
    """What the learning rates are multiplied by at a step."""
    if recipe.schedule == "cosine":
        return min(1, (step + 1) / (0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
    return recipe.step_factor ** max(0, (step // steps_per_epoch - 5) // 15)


def validate(network: Network, data: Dataset) -> Metrics | None:
    def embed(paths: list[Path]) -> Vectors:
        chunks = (prepare_batch(paths[start : start + 32], network.info) for start in range(0, len(paths), 32))
        return np.vstack([network(torch.from_numpy(c).to(network.mean.device)).cpu().numpy() for c in chunks])

    network.eval()
    with torch.no_grad():
        return data.score(embed) if data.query else None
