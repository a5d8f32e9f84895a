"""The files of a training run. Each is replaced atomically, so a kill leaves none corrupt."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError, safe_open

from vreid_infer.models.formats import RUN_MODEL
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, write_file
from vreid_infer.train.learner import Learner

STATE_VERSION = 1
STATE_FILE = "resume.safetensors"
DAMAGE = SafetensorError, LookupError, TypeError, json.JSONDecodeError


@dataclass
class History:
    """How far a run has come, and what it has measured."""

    step: int = 0
    losses: list[float] = field(default_factory=list)  # one a step
    validations: list[dict[str, float]] = field(default_factory=list)  # epoch, mAP and rank1
    cmc: list[float] = field(default_factory=list)  # of the last validation


class RunFolder:
    """The model, resume state and curves of one run. `settings` must be equal for it to resume."""

    def __init__(self, folder: PathLike, settings: dict[str, Any]) -> None:
        self.folder = Path(folder)
        self._settings = settings
        self.model = self.folder / RUN_MODEL
        self.state = self.folder / STATE_FILE
        self.curves = self.folder / "curves.png"

    def require_unused(self) -> None:
        """Raise `FileExistsError` if the folder holds a run, finished or not."""
        if self.state.exists():
            raise FileExistsError(f"{self.folder} holds an unfinished run. Pass --resume, or --overwrite.")
        if self.model.exists():
            raise FileExistsError(
                f"{self.model} is a finished model. Choose another --out, or pass --overwrite."
            )

    def save_state(self, learner: Learner, history: History) -> None:
        """Write all that `restore` needs."""
        record = {"format_version": STATE_VERSION, "settings": self._settings, "history": asdict(history)}
        write_file(self.state, safetensors.torch.save(learner.state(), {"run": json.dumps(record)}))

    def restore(self, learner: Learner) -> History:
        """Load the saved state into a new learner, and return the history up to it."""
        try:
            record = _record_in(self.state)
            if record["format_version"] != STATE_VERSION:
                raise InputError(f"{self.state}: written by a later vreid-infer. Upgrade to resume it.")
            for name, value in self._settings.items():
                if (before := record["settings"].get(name, value)) != value:
                    raise InputError(
                        f"{self.folder} was started with {name} {before!r}, but now it is {value!r}. "
                        "Resume with the same command and data."
                    )
            learner.restore(safetensors.torch.load_file(self.state))
            return History(**record["history"])
        except DAMAGE as error:
            raise InputError(f"{self.state}: damaged ({error}). Pass --overwrite to start again.") from error


def begun_with(folder: PathLike) -> dict[str, Any]:
    """The settings of the unfinished run in a folder. Empty if there is none, or it is damaged."""
    try:
        return dict(_record_in(Path(folder, STATE_FILE))["settings"])
    except (FileNotFoundError, *DAMAGE):
        return {}


def _record_in(state: Path) -> Any:
    with safe_open(state, "pt") as file:
        return json.loads((file.metadata() or {})["run"])
