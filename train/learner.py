"""One optimisation step, and the state that must survive between steps."""

import copy

import torch
from torch import Tensor, distributed, nn

from vreid_infer.train.batches import Batch
from vreid_infer.train.inference.devices import half_type
from vreid_infer.train.models.backbones import freeze, is_resnet
from vreid_infer.train.models.network import Network
from vreid_infer.train.objective import Objective
from vreid_infer.train.settings import Recipe
from vreid_infer.train.teacher import Teacher

OPTIMISER_PREFIX = "optimiser."  # in a saved state, followed by a parameter's number and a slot's name


class Learner:
    """A network with its losses and its optimiser, on one device.

    `result` is the network to validate and keep: the moving average, if the recipe has one.
    """

    def __init__(
        self, network: Network, teacher: Teacher | None, classes: int, recipe: Recipe, device: torch.device
    ) -> None:
        self.recipe = recipe
        self.device = device
        self.teacher = teacher
        self._frozen = freeze(network.backbone, recipe.freeze)
        self.objective = Objective(network, classes, recipe)
        self.result = copy.deepcopy(network) if recipe.average else network

        self._stored = nn.ModuleDict({"objective": self.objective})
        if recipe.average:
            self._stored["average"] = self.result
        self._stored.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        self._model: nn.Module = self.objective
        if distributed.is_initialized():
            self._model = nn.parallel.DistributedDataParallel(
                self.objective, find_unused_parameters=not is_resnet(network.design.backbone)
            )
        self._optimiser = _optimiser_for(self.objective, recipe)
        self._half = half_type(device) if recipe.mixed_precision else None
        self._scaler = torch.GradScaler(device.type, enabled=self._half == torch.float16)

    def step(self, batch: Batch, number: int, rate: float) -> float:
        """Learn from the batch of step `number` at `rate` times the recipe's rates, and return the loss."""
        loss = self._loss_on(batch)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()

        backbone, head = self._optimiser.param_groups
        backbone["lr"] = self.recipe.lr * rate
        head["lr"] = self.recipe.head_lr * rate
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
        """Whether every weight and running statistic is still a finite number."""
        return all(bool(tensor.isfinite().all()) for tensor in self._stored.state_dict().values())

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimiser's state as named CPU tensors, for `restore`."""
        tensors = dict(self._stored.state_dict())
        for index, slots in self._optimiser.state_dict()["state"].items():
            for name, tensor in slots.items():
                tensors[f"{OPTIMISER_PREFIX}{index}.{name}"] = tensor
        return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go on from what `state` gave, in a learner with the same settings."""
        parameters = [parameter for group in self._optimiser.param_groups for parameter in group["params"]]
        weights = {}
        slots: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if not key.startswith(OPTIMISER_PREFIX):
                weights[key] = tensor
                continue
            _, index, name = key.split(".")
            if tensor.ndim == 4:  # the fused optimiser needs its parameter's memory layout
                tensor = torch.empty_like(parameters[int(index)]).copy_(tensor)
            slots.setdefault(int(index), {})[name] = tensor
        self._stored.load_state_dict(weights)
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": slots})

    def _loss_on(self, batch: Batch) -> Tensor:
        labels = batch.labels.to(self.device, non_blocking=True)
        pixels = [tensor.to(self.device, non_blocking=True) for tensor in batch.pixels]
        self._model.train()
        for layer in self._frozen:
            layer.training = False  # so that a norm keeps its statistics
        with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
            taught = self.teacher(pixels[1]) if self.teacher else None
            loss: Tensor = self._model(pixels[0], labels, taught)
        return loss

    def _update_average(self, number: int) -> None:
        decay = min(self.recipe.average, (1 + number) / (10 + number))  # forgets the start in short runs too
        averages = self.result.state_dict().values()
        currents = self.objective.network.state_dict().values()
        for average, current in zip(averages, currents, strict=True):
            if average.is_floating_point():
                average.lerp_(current, 1 - decay)


def _optimiser_for(objective: Objective, recipe: Recipe) -> torch.optim.Optimizer:
    """With two groups, whose rates `Learner.step` sets: the backbone, and all else."""
    backbone = list(objective.network.backbone.parameters())
    in_backbone = set(backbone)
    head = [parameter for parameter in objective.parameters() if parameter not in in_backbone]
    groups = [{"params": backbone}, {"params": head}]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay, nesterov=True)
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
