"""The model that `--teacher` names, as a function from a batch to its vectors."""

import torch
from torch import Tensor

from vreid_infer.backends.loading import open_backend
from vreid_infer.models.formats import CHECKPOINT, format_of
from vreid_infer.models.named import model_file, named_model
from vreid_infer.support.cores import thread_count
from vreid_infer.support.files import PathLike
from vreid_infer.train.models.checkpoint import load_checkpoint


class Teacher:
    """Any model. PyTorch runs a checkpoint, and a named model on a GPU; all else runs as it is served."""

    def __init__(self, model: PathLike, device: torch.device) -> None:
        if _runs_in_torch(model, device):
            network = load_checkpoint(model)
            self.info = network.info
            self._run = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        else:
            backend = open_backend(model, "auto" if device.type == "cuda" else "cpu", thread_count(None))
            self.info = backend.info

            def run(pixels: Tensor) -> Tensor:
                parts = [backend.run(part.numpy()) for part in pixels.cpu().split(backend.batch_size)]
                return torch.cat([torch.from_numpy(part) for part in parts]).to(device)

            self._run = run

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        """The (N, D) unit vectors of a batch that was prepared for this model."""
        vectors: Tensor = self._run(pixels)
        return vectors


def _runs_in_torch(model: PathLike, device: torch.device) -> bool:
    if named_model(model):
        return device.type == "cuda"
    return format_of(model_file(model)) is CHECKPOINT
