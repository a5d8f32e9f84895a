"""The forms in which a model can be served here, and the exports that make them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.loading import BACKENDS, parse_device
from vreid_infer.export.convert import export
from vreid_infer.models.record import PRECISIONS, ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.checks import require_choice
from vreid_infer.support.errors import InputError

_PRECISIONS = {  # of the arithmetic, by backend and kind of device
    ("onnxruntime", "cpu"): ("fp32", "int8"),
    ("onnxruntime", "cuda"): ("fp32", "fp16"),
    ("pytorch", "cpu"): ("fp32",),
    ("pytorch", "cuda"): ("fp16",),
    ("tensorrt", "cuda"): ("fp32", "fp16", "int8"),
}


@dataclass(frozen=True)
class Variant:
    backend: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.device} {self.precision}"

    @property
    def suffix(self) -> str:
        return next(suffix for suffix, backend in BACKENDS.items() if backend == self.backend)

    @property
    def target(self) -> str:
        return "onnxruntime" if self.device == "cpu" else "tensorrt"


def list_variants(
    model: Path, info: ModelInfo, backends: Sequence[str], devices: Sequence[str], precisions: Sequence[str]
) -> list[Variant]:
    """All that the lists allow; an empty one allows any. Engines take minutes to build, so need asking."""
    for name in backends:
        require_choice("a backend", name, tuple(BACKENDS.values()))
    for name in precisions:
        require_choice("a precision", name, PRECISIONS)
    own = BACKENDS[model.suffix.lower()]
    usable = {own, "onnxruntime", "tensorrt"} if own != "tensorrt" else {own}
    found = [
        Variant(backend, device, precision)
        for backend in dict.fromkeys(backends) or sorted(usable - {"tensorrt"} | {own})
        for device in _device_names(devices)
        if backend in usable and (offered := _PRECISIONS.get((backend, device.partition(":")[0])))
        for precision in (offered if info.convertible else [info.precision])
        if precision in precisions or not precisions
    ]
    if not found:
        raise InputError(
            f"{model.name} cannot be served with these backends, devices and precisions here. pytorch needs "
            "a checkpoint, tensorrt and fp16 need a GPU, and a finished export has its own precision only."
        )
    return found


class Maker:
    """Exports variants into a folder. A checkpoint is traced once."""

    def __init__(self, model: Path, info: ModelInfo, crops: Sequence[ImageInput], folder: Path) -> None:
        self._model, self._info, self._crops, self._folder = model, info, crops, folder

    def file_for(self, variant: Variant) -> Path:
        if self._is_the_model(variant):
            return self._model
        out = self._folder / f"{variant}{variant.suffix}".replace(":", "")
        if not out.exists():
            plain = Variant("onnxruntime", "cpu", "fp32")
            source = self.file_for(plain) if self._info.convertible and variant != plain else self._model
            target, precision, device = variant.target, variant.precision, variant.device
            export(source, out, target=target, precision=precision, crops=self._crops, device=device)
        return out

    def export_command(self, variant: Variant, model: str) -> str | None:
        """How a user makes this variant, unless the model serves as it is."""
        if self._is_the_model(variant):
            return None
        words = [
            "vreid export",
            model and shlex.quote(model),
            f"-o best{variant.suffix}",
            f"--precision {variant.precision}",
        ]
        words += ["--target tensorrt"] * (variant.target == "tensorrt" and variant.backend == "onnxruntime")
        words += ["--calibration DATA"] * (variant.precision == "int8" and self._info.convertible)
        return " ".join(filter(None, words))

    def _is_the_model(self, variant: Variant) -> bool:
        if variant.suffix != self._model.suffix.lower():
            return False
        plain = (variant.device, variant.precision) == ("cpu", "fp32")
        return plain or variant.backend == "pytorch" or not self._info.convertible


def _device_names(devices: Sequence[str]) -> Iterator[str]:
    for kind, gpu in dict.fromkeys(map(parse_device, devices or ["auto"])):
        if kind != "cuda":
            yield "cpu"
        if kind == "cuda" or (kind == "auto" and driver.gpu_count()):
            yield f"cuda:{gpu}"
