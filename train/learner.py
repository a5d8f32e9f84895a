"""One optimisation step, and the state that must survive between steps."""

import copy
import math

import torch
from torch import Tensor, distributed, nn

from vreid_infer.train.batches import Batch
from vreid_infer.train.models.network import Network
from vreid_infer.train.objective import Objective
from vreid_infer.train.settings import Recipe


class Learner:
    """`result` is the network to validate and keep: the moving average, if the recipe has one."""

    def __init__(
        self, network: Network, teacher: Network | None, classes: int, recipe: Recipe, device: torch.device
    ) -> None:
        self.recipe, self.device = recipe, device
        self.objective = Objective(network, classes, recipe)
        self.result = copy.deepcopy(network) if recipe.average else network
        self.teacher = teacher
        self._stored = nn.ModuleDict({"objective": self.objective})
        if recipe.average:
            self._stored["average"] = self.result
        for module in filter(None, (self._stored, teacher)):
            module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._model: nn.Module = self.objective
        if distributed.is_initialized():
            self._model = nn.parallel.DistributedDataParallel(self.objective)
        backbone = list(network.backbone.parameters())
        known = set(backbone)
        groups = [
            {"params": backbone},
            {"params": [p for p in self.objective.parameters() if p not in known]},
        ]
        self._optimiser: torch.optim.Optimizer
        if recipe.optimiser == "sgd":
            self._optimiser = torch.optim.SGD(
                groups, momentum=0.9, weight_decay=recipe.weight_decay, nesterov=True
            )
        else:
            self._optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self._half = half_type(device) if recipe.mixed_precision else None
        self._scaler = torch.GradScaler(device.type, enabled=self._half == torch.float16)

    def step(self, batch: Batch, number: int, rate: float) -> float:
        """Learn from a batch at `rate` times the recipe's learning rates, and return the loss."""
        labels, *pixels = (
            tensor.to(self.device, non_blocking=True) for tensor in (batch.labels, *batch.pixels)
        )
        self._model.train()
        with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
            with torch.no_grad():
                taught = self.teacher(pixels[1]) if self.teacher else None
            loss = self._model(pixels[0], labels, taught)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        for group, base in zip(
            self._optimiser.param_groups, (self.recipe.lr, self.recipe.head_lr), strict=True
        ):
            group["lr"] = base * rate
        self._scaler.step(self._optimiser)
        self._scaler.update()
        if self.recipe.average:
            self._update_average(number)
        loss = loss.detach()
        if distributed.is_initialized():  # every process must see a non-finite loss, to stop together
            distributed.all_reduce(loss)
            loss /= distributed.get_world_size()
        return float(loss)

    def is_finite(self) -> bool:
        return all(bool(tensor.isfinite().all()) for tensor in self._stored.state_dict().values())

    def state(self) -> dict[str, Tensor]:
        tensors = dict(self._stored.state_dict())
        for index, slots in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": tensor for name, tensor in slots.items()}
        return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._stored.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("optimiser.")})
        parameters = [p for group in self._optimiser.param_groups for p in group["params"]]
        slots: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                _, index, name = key.split(".")
                if tensor.ndim == 4:  # the fused optimiser needs its parameter's memory layout
                    tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
                slots.setdefault(int(index), {})[name] = tensor
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": slots})

    def _update_average(self, number: int) -> None:
        decay = min(self.recipe.average, (1 + number) / (10 + number))  # forgets the start in short runs too
        pairs = zip(
            self.result.state_dict().values(), self.objective.network.state_dict().values(), strict=True
        )
        for average, current in pairs:
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)


def rate_factor(recipe: Recipe, step: int, steps: int, steps_per_epoch: int) -> float:
    """What the learning rates are multiplied by at a step, counted from 0."""
    rising = min(1, (step + 1) / max(1, recipe.warmup * steps))
    if recipe.schedule == "cosine":
        return rising * (1 + math.cos(math.pi * step / steps)) / 2
    return rising * recipe.step_factor ** max(0, (step // steps_per_epoch - 5) // 15)


def half_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the device computes natively, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    abilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else None
