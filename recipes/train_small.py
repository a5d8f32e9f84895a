"""Trains `small` into WORK/trained.safetensors. It starts from its predecessor, and learns tracks."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import DataLoader, Dataset

from recipes.sources import Sources, sources_from_command_line
from vreid_infer import ModelInfo
from vreid_infer.datasets.dataset import by_vehicle
from vreid_infer.models.named import SMALL_1
from vreid_infer.support.cores import thread_count
from vreid_infer.train.batches import Batches
from vreid_infer.train.inference.devices import half_type, torch_device
from vreid_infer.train.losses import contrastive
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.models.fused import DETAIL
from vreid_infer.train.models.network import Network
from vreid_infer.train.models.norms import settle_norms
from vreid_infer.train.schedule import rate_factor
from vreid_infer.train.settings import Recipe

RECIPE = Recipe(
    batch_images=2,
    lr=2e-4,
    head_lr=1.5e-3,
    weight_decay=0.05,
    schedule="cosine",
    warmup=0.03,
    erase=0.3,
    repaint=0.15,
)
STEPS = 600
VEHICLES = 60, 54, 4  # in a batch: of twocam, of the tracks and of the classified crops
DISTORTIONS = 1.0, 0.7, 1.0
ORIGINS = len(VEHICLES)  # a label's remainder says which
CROPS_A_TRACK = 4


class MixedBatches(Dataset[tuple[Tensor, Tensor]]):
    """Item n has the pixels and the vehicle numbers of step n, from all three origins."""

    def __init__(self, data: Sources, info: ModelInfo) -> None:
        spread = []
        for crops in by_vehicle(data.tracks).values():
            spread += [crops[round(place)] for place in np.linspace(0, len(crops) - 1, CROPS_A_TRACK)]
        self._origins = []
        for origin, samples in enumerate((data.twocam, spread, data.classified)):
            recipe = replace(
                RECIPE, batch_vehicles=VEHICLES[origin], distort=DISTORTIONS[origin], seed=origin + 1
            )
            self._origins.append(Batches(samples, [info], recipe))

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        parts = [batches[step] for batches in self._origins]
        pixels = torch.cat([part.pixels[0] for part in parts])
        labels = torch.cat([part.labels * ORIGINS + origin for origin, part in enumerate(parts)])
        return pixels, labels


def _from_predecessor() -> Network:
    network = create_network(DETAIL)
    network.load_state_dict(load_checkpoint(SMALL_1.file).state_dict())
    # A norm follows each, so this only lets them learn faster: folding had made their rows long.
    for name, tensor in network.state_dict().items():
        if name.startswith("projections.") and tensor.ndim == 2:
            tensor.copy_(normalize(tensor))
    return network


def main() -> None:
    """Train, and write the checkpoint after every tenth of the run."""
    data = sources_from_command_line(__doc__)
    device = torch_device("auto")
    network = _from_predecessor()
    batches = MixedBatches(data, network.info)
    settle_norms(network, batches[STEPS][0])
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    backbone = list(network.backbone.parameters())
    head = [weight for name, weight in network.named_parameters() if not name.startswith("backbone.")]
    groups = [{"params": backbone, "lr": RECIPE.lr}, {"params": head, "lr": RECIPE.head_lr}]
    optimiser = torch.optim.AdamW(groups, weight_decay=RECIPE.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: rate_factor(RECIPE, step, STEPS, 1))

    in_bfloat16 = half_type(device) == torch.bfloat16
    loader = DataLoader(batches, batch_size=None, sampler=range(STEPS), num_workers=thread_count(None) - 1)
    for step, (pixels, labels) in enumerate(loader, 1):
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            units = network.train()(pixels.to(device))
        loss = contrastive(units, labels.to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % (STEPS // 10) == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)
            save_checkpoint(network, data.work / "trained.safetensors")


if __name__ == "__main__":
    main()
