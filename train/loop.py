"""The training loop."""

import hashlib
import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm

from vreid_infer.datasets.dataset import Dataset
from vreid_infer.datasets.trained_on import PROVENANCE_KEY, marks_for
from vreid_infer.models.formats import ONNX, RUN_MODEL, format_of
from vreid_infer.models.named import model_file
from vreid_infer.pixels.decoding import ImageError
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.files import PathLike, check_output
from vreid_infer.train.batches import Batch, Batches
from vreid_infer.train.curves import draw_curves
from vreid_infer.train.inference.backend import TorchBackend
from vreid_infer.train.learner import Learner
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.models.norms import settle_norms
from vreid_infer.train.processes import Process, joined
from vreid_infer.train.run_folder import History, RunFolder
from vreid_infer.train.schedule import rate_factor
from vreid_infer.train.settings import Architecture, Recipe
from vreid_infer.train.teacher import Teacher
from vreid_infer.train.validation import report, usable, validate

SAVE_EVERY_SECONDS = 300
CMC_RANKS = 20
MAX_DEFAULT_WORKERS = 8

log = logging.getLogger(__name__)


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
    """Train a model into `out`/model.safetensors, which is replaced at each validation.

    Args:
        data: Labelled images. If they name no queries, a tenth of the vehicles is held out to validate on.
            Unreadable images are named on standard error, and left out.
        out: The run's folder.
        start: The architecture of a new network, or a model's name or checkpoint to fine-tune.
        recipe: How to train.
        teacher: A model's name or file, whose rankings the network learns as well.
        device: "auto", "cpu", "cuda" or "cuda:N". Under `torchrun`, each process takes its own GPU.
        workers: Loader processes. By default none on a CPU, and up to 8 for a GPU.
        resume: Whether to go on with an unfinished run in `out`, if there is one.
        overwrite: Whether to replace a run that is in `out`, which is otherwise an error.

    Returns:
        The loss of each step, and the accuracy at each validation.
    """
    check_output(Path(out, RUN_MODEL))
    if workers is not None:
        require_number("workers", workers, 0, math.inf, whole=True)
    data = data.for_training()
    with joined(device) as process:
        torch.manual_seed(recipe.seed)
        teaching = Teacher(teacher, process.device) if teacher else None
        if isinstance(start, Architecture):
            network = create_network(start, recipe.pretrained)
        else:
            network = load_checkpoint(start)
        fed_models = [network.info, teaching.info] if teaching else [network.info]
        readable = usable(data, reporting=process.rank == 0)
        batches = Batches(readable.train, fed_models, recipe)

        provenance = {
            **asdict(recipe),
            "images": len(data.train),
            "vehicles": batches.classes,
            "processes": process.count,
            "start": network.info.fingerprint or None,
            "teacher": teaching.info.fingerprint if teaching else None,
        }
        run = RunFolder(out, {**network.design.applicable(), **provenance, "data": _digest(data)})
        resuming = resume and run.state.exists()
        if not (resuming or overwrite):
            run.require_unused()

        if not isinstance(start, Architecture) and format_of(model_file(start)) is ONNX:
            settle_norms(network, batches[0].pixels[0])
        learner = Learner(network, teaching, batches.classes, recipe, process.device)
        history = run.restore(learner) if resuming else History()
        log.info(
            "training on %s with %d vehicles, from step %d", process.device, batches.classes, history.step
        )
        provenance[PROVENANCE_KEY] = marks_for(readable.train, *fed_models)
        _Loop(learner, batches, readable, run, history, process, provenance).finish(workers)
        return history


@dataclass
class _Loop:
    """The steps that remain of one run. Of several processes, only the first validates, saves and reports."""

    learner: Learner
    batches: Batches
    data: Dataset
    run: RunFolder
    history: History
    process: Process
    provenance: dict[str, Any]

    def __post_init__(self) -> None:
        self.recipe = self.learner.recipe
        self.steps_per_epoch = max(1, self.batches.steps_per_epoch // self.process.count)
        self.steps = self.recipe.epochs * self.steps_per_epoch
        if self.recipe.max_steps:
            self.steps = min(self.steps, self.recipe.max_steps)

    def finish(self, workers: int | None) -> None:
        is_leader = self.process.rank == 0
        self._saved_at = time.monotonic()
        progress = tqdm(
            self._loader(workers),
            desc="train",
            total=self.steps,
            initial=self.history.step,
            unit="batch",
            disable=None if is_leader else True,  # None draws the bar on a terminal only
        )
        with progress:
            if is_leader and self._awaits_validation():  # the run was stopped just after it saved
                self._validate()
            for batch in self._saving_on_failure(progress) if is_leader else progress:
                self._learn(batch)
                progress.set_postfix_str(f"loss {self.history.losses[-1]:.3f}", refresh=False)
                if is_leader:
                    self._after_step()

    def _saving_on_failure(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """If no batch can be made, as when a disk has gone away, keep the steps that are done."""
        try:
            yield from batches
        except ImageError as error:
            self._save_state()
            raise ImageError(f"{error} The run is saved: restore its images, and pass --resume.") from error

    def _loader(self, workers: int | None) -> DataLoader[Batch]:
        process = self.process
        on_gpu = process.device.type == "cuda"
        if workers is None:
            workers = _default_gpu_workers(process) if on_gpu else 0
        # The processes take the batches in turn.
        first = self.history.step * process.count + process.rank
        own_batches = range(first, self.steps * process.count, process.count)
        return DataLoader(
            self.batches, batch_size=None, sampler=own_batches, num_workers=workers, pin_memory=on_gpu
        )

    def _learn(self, batch: Batch) -> None:
        step = self.history.step
        # Seeding each step makes a resumed run draw the same dropout as an unbroken one.
        torch.manual_seed(hash((self.recipe.seed, step, self.process.rank)) % 2**32)
        rate = rate_factor(self.recipe, step, self.steps, self.steps_per_epoch)
        loss = self.learner.step(batch, step, rate)
        if not math.isfinite(loss):
            raise self._diverged(f"the loss is {loss}")
        self.history.losses.append(loss)
        self.history.step += 1

    def _after_step(self) -> None:
        ends_run = self.history.step == self.steps
        validation_due = self._is_validation_due()
        save_due = validation_due or time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS

        if save_due and not self.learner.is_finite():
            raise self._diverged("the weights are not finite")
        # The state comes first and goes last, so that a model without one is always a finished model.
        if save_due and not ends_run:
            self._save_state()
        if validation_due:
            self._save_model()
        if ends_run:
            self.run.state.unlink(missing_ok=True)
        if validation_due:  # only now, so that no failure in it can cost the work
            self._validate()
        if validation_due or self.history.step % self.steps_per_epoch == 0:
            report(self._summary())

    def _is_validation_due(self) -> bool:
        step = self.history.step
        return step == self.steps or step % (self.steps_per_epoch * self.recipe.validate_every) == 0

    def _awaits_validation(self) -> bool:
        return self.history.step > 0 and self._is_validation_due() and self._latest_validation() is None

    def _latest_validation(self) -> dict[str, float] | None:
        """The scores of this very step, if it has any."""
        epoch = self.history.step / self.steps_per_epoch
        return next((scores for scores in self.history.validations[-1:] if scores["epoch"] == epoch), None)

    def _validate(self) -> None:
        backend = TorchBackend(self.learner.result, str(self.process.device))
        if self.data.query and (metrics := validate(self.data, backend)):
            epoch = self.history.step / self.steps_per_epoch
            self.history.validations.append({"epoch": epoch, "mAP": metrics.mAP, "rank1": metrics.rank(1)})
            self.history.cmc = metrics.cmc[:CMC_RANKS].tolist()
        draw_curves(self.history, self.steps_per_epoch, self.run.curves)

    def _save_state(self) -> None:
        self.run.save_state(self.learner, self.history)
        self._saved_at = time.monotonic()
        log.info("saved %s at step %d", self.run.state, self.history.step)

    def _save_model(self) -> None:
        save_checkpoint(self.learner.result, self.run.model, {**self.provenance, "steps": self.history.step})
        log.info("saved %s at step %d", self.run.model, self.history.step)

    def _summary(self) -> str:
        epoch = math.ceil(self.history.step / self.steps_per_epoch)
        epochs = math.ceil(self.steps / self.steps_per_epoch)
        recent_losses = self.history.losses[-self.steps_per_epoch :]
        text = f"epoch {epoch}/{epochs}  loss {sum(recent_losses) / len(recent_losses):.3f}"
        if latest := self._latest_validation():
            text += f"  mAP {latest['mAP']:.1%}  Rank-1 {latest['rank1']:.1%}"
        return text

    def _diverged(self, symptom: str) -> FloatingPointError:
        model = self.run.model
        kept = f"{model} is the last good checkpoint" if model.exists() else "Nothing was kept"
        return FloatingPointError(
            f"training stopped at step {self.history.step}: {symptom}. {kept}. "
            "Try a lower --lr and --head-lr, or --no-mixed-precision."
        )


def _default_gpu_workers(process: Process) -> int:
    processes_on_this_machine = min(process.count, torch.cuda.device_count())
    return min(MAX_DEFAULT_WORKERS, thread_count(None) // processes_on_this_machine)


def _digest(data: Dataset) -> str:
    """Identifies the training set wherever its folder is."""
    names = sorted(f"{sample.vehicle}/{sample.path.name}" for sample in data.train)
    return hashlib.sha256(ascii(names).encode()).hexdigest()[:16]
