"""The training loop."""

import hashlib
import math
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from vreid_infer.backends.loading import RUN_MODEL
from vreid_infer.backends.pipeline import embed_all
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.support.files import PathLike, check_output
from vreid_infer.support.system import thread_count
from vreid_infer.train.batches import Batch, Batches
from vreid_infer.train.curves import draw_curves
from vreid_infer.train.inference.backend import TorchBackend
from vreid_infer.train.learner import Learner, rate_factor
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.processes import Process, joined
from vreid_infer.train.run_folder import History, RunFolder
from vreid_infer.train.settings import Architecture, Recipe

SAVE_EVERY_SECONDS = 300
CMC_RANKS = 20


def train(
    data: Dataset,
    out: PathLike,
    start: Architecture | PathLike,
    recipe: Recipe,
    *,
    teacher: PathLike | None = None,
    device: str = "auto",
    workers: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> History:
    """Train into `out`/model.safetensors, from a new architecture or from a checkpoint to fine-tune.

    `workers` are loader processes: by default none on a CPU, and up to 8 for a GPU.
    """
    check_output(Path(out, RUN_MODEL))
    data = data.for_training()
    with joined(device) as process:
        torch.manual_seed(recipe.seed)
        guide = load_checkpoint(teacher) if teacher else None
        if isinstance(start, Architecture):
            network = create_network(start, recipe.pretrained)
        else:
            network = load_checkpoint(start)
        batches = Batches(data.train, [model.info for model in (network, guide) if model], recipe)
        provenance = {
            **asdict(recipe),
            "images": len(data.train),
            "vehicles": batches.classes,
            "processes": process.count,
            "start": network.info.fingerprint or None,
            "teacher": guide.info.fingerprint if guide else None,
        }
        run = RunFolder(out, {**network.design.applicable(), **provenance, "data": _digest(data)})
        resuming = resume and run.state.exists()
        if not (resuming or overwrite):
            run.require_unused()
        learner = Learner(network, guide, batches.classes, recipe, process.device)
        history = run.restore(learner) if resuming else History()
        _Loop(learner, batches, data, run, history, process, provenance).finish(workers)
        return history


class _Loop:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        data: Dataset,
        run: RunFolder,
        history: History,
        process: Process,
        provenance: dict[str, Any],
    ) -> None:
        self.learner, self.batches, self.data, self.run = learner, batches, data, run
        self.history, self.process, self.provenance = history, process, provenance
        self.recipe = learner.recipe
        self.steps_per_epoch = max(1, batches.steps_per_epoch // process.count)
        self.steps = min(self.recipe.epochs * self.steps_per_epoch, self.recipe.max_steps or sys.maxsize)

    def finish(self, workers: int | None) -> None:
        history, leader = self.history, self.process.rank == 0
        saved_at = time.monotonic()
        loader = self._loader(workers)
        hidden = None if leader else True  # None draws the bar on a terminal only
        with tqdm(
            loader, "train", self.steps, initial=history.step, unit="batch", disable=hidden
        ) as progress:
            for batch in progress:
                self._learn(batch)
                progress.set_postfix_str(f"loss {history.losses[-1]:.3f}", refresh=False)
                if not leader:
                    continue
                epoch, within = divmod(history.step, self.steps_per_epoch)
                last = history.step == self.steps
                validating = last or (not within and epoch % self.recipe.validate_every == 0)
                if validating or time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                    self._save(validating, last)
                    saved_at = time.monotonic()
                if validating or not within:
                    tqdm.write(self._summary(validating), file=sys.stderr)

    def _loader(self, workers: int | None) -> DataLoader[Batch]:
        process, on_gpu = self.process, self.process.device.type == "cuda"
        if workers is None:
            workers = (
                min(8, thread_count(None) // min(process.count, torch.cuda.device_count())) if on_gpu else 0
            )
        mine = range(
            self.history.step * process.count + process.rank, self.steps * process.count, process.count
        )
        return DataLoader(self.batches, batch_size=None, sampler=mine, num_workers=workers, pin_memory=on_gpu)

    def _learn(self, batch: Batch) -> None:
        step = self.history.step
        # Seeding each step makes a resumed run draw the same dropout as an unbroken one.
        torch.manual_seed(hash((self.recipe.seed, step, self.process.rank)) % 2**32)
        loss = self.learner.step(
            batch, step, rate_factor(self.recipe, step, self.steps, self.steps_per_epoch)
        )
        if not math.isfinite(loss):
            raise self._diverged(f"the loss is {loss}")
        self.history.losses.append(loss)
        self.history.step += 1

    def _save(self, validating: bool, last: bool) -> None:
        learner, history, run = self.learner, self.history, self.run
        if not learner.is_finite():
            raise self._diverged("the weights are not finite")
        if validating and self.data.query:
            backend = TorchBackend(learner.result, str(self.process.device))
            metrics = self.data.score(lambda paths: embed_all(backend, paths))
            epoch = history.step / self.steps_per_epoch
            history.validations.append({"epoch": epoch, "mAP": metrics.mAP, "rank1": metrics.rank(1)})
            history.cmc = metrics.cmc[:CMC_RANKS].tolist()
        if not last:  # first, so that a model without a state file is always a finished one
            run.save_state(learner, history)
        if validating:
            save_checkpoint(learner.result, run.model, {**self.provenance, "steps": history.step})
            draw_curves(history, self.steps_per_epoch, run.curves)
        if last:
            run.state.unlink(missing_ok=True)

    def _summary(self, validated: bool) -> str:
        history, per_epoch = self.history, self.steps_per_epoch
        recent = history.losses[-per_epoch:]
        text = f"epoch {-(-history.step // per_epoch)}/{-(-self.steps // per_epoch)}"
        text += f"  loss {sum(recent) / len(recent):.3f}"
        if validated and history.validations:
            text += "  mAP {mAP:.1%}  Rank-1 {rank1:.1%}".format(**history.validations[-1])
        return text

    def _diverged(self, symptom: str) -> FloatingPointError:
        kept = (
            f"{self.run.model} is the last good checkpoint" if self.run.model.exists() else "Nothing was kept"
        )
        return FloatingPointError(
            f"training stopped at step {self.history.step}: {symptom}. {kept}. "
            "Try a lower --lr and --head-lr, or --no-mixed-precision."
        )


def _digest(data: Dataset) -> str:
    """Identifies the training set wherever its folder is."""
    names = sorted(f"{sample.vehicle}/{sample.path.name}" for sample in data.train)
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
