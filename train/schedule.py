"""How the learning rates change over a run."""

import math

from vreid_infer.train.settings import Recipe

FIRST_DROP_EPOCH = 20  # of the "step" schedule
EPOCHS_BETWEEN_DROPS = 15


def rate_factor(recipe: Recipe, step: int, steps: int, steps_per_epoch: int) -> float:
    """What the recipe's learning rates are multiplied by at `step`, counted from 0, in a run of `steps`."""
    warmup_steps = max(1, recipe.warmup * steps)
    warming_up = min(1, (step + 1) / warmup_steps)
    if recipe.schedule == "cosine":
        return warming_up * (1 + math.cos(math.pi * step / steps)) / 2
    return warming_up * recipe.step_factor ** _drops_by(step // steps_per_epoch)


def _drops_by(epoch: int) -> int:
    if epoch < FIRST_DROP_EPOCH:
        return 0
    return 1 + (epoch - FIRST_DROP_EPOCH) // EPOCHS_BETWEEN_DROPS
