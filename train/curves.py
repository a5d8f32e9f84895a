"""Draws a run's loss, accuracy and CMC curves."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vreid_infer.support.files import PathLike, atomic_path
from vreid_infer.train.run_folder import History


def draw_curves(history: History, steps_per_epoch: int, path: PathLike) -> None:
    """Write a PNG of the loss and the validations by epoch, and of the last CMC curve."""
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    loss, accuracy, cmc = figure.subplots(1, 3)
    epochs = np.arange(1, len(history.losses) + 1) / steps_per_epoch
    parts = np.array_split(np.stack([epochs, history.losses], 1), min(len(epochs), 200))
    loss.plot(*np.array([part.mean(0) for part in parts]).T)
    loss.set(title="Training loss", xlabel="epoch")
    for key, label in ("mAP", "mAP"), ("rank1", "Rank-1"):
        points = history.validations
        accuracy.plot([p["epoch"] for p in points], [100 * p[key] for p in points], "o-", label=label)
    accuracy.set(title="Validation", xlabel="epoch", ylabel="%")
    accuracy.legend()
    cmc.plot(np.arange(1, len(history.cmc) + 1), 100 * np.array(history.cmc), "o-")
    cmc.set(title="CMC at the last validation", xlabel="rank", ylabel="%")
    cmc.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axes in loss, accuracy, cmc:
        axes.grid(alpha=0.3)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=80)
