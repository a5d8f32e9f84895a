"""The forms in which a model can be served here, and the exports that make them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.models.formats import BACKENDS, CHECKPOINT, ENGINE, ONNX, Format, format_of, format_run_by
from vreid_infer.models.record import PRECISIONS, ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.checks import require_choice
from vreid_infer.support.devices import parse_device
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
    """One way to serve a model."""

    backend: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.device} {self.precision}"

    @property
    def format(self) -> Format:
        """The kind of file that this variant's backend runs."""
        return format_run_by(self.backend)

    @property
    def target(self) -> str:
        """The `--target` of the export that suits this variant's device."""
        return "onnxruntime" if self.device == "cpu" else "tensorrt"


_PLAIN = Variant("onnxruntime", "cpu", "fp32")
_CPU_INT8 = Variant("onnxruntime", "cpu", "int8")


def list_variants(
    model: Path, info: ModelInfo, backends: Sequence[str], devices: Sequence[str], precisions: Sequence[str]
) -> list[Variant]:
    """Every variant of a model that the three lists allow. An empty list allows the defaults."""
    for name in backends:
        require_choice("a backend", name, BACKENDS)
    for name in precisions:
        require_choice("a precision", name, PRECISIONS)
    device_names = list(_device_names(devices))
    found = []
    for backend in _backends_for(format_of(model), backends):
        for device in device_names:
            offered = _PRECISIONS.get((backend, parse_device(device).kind), ())
            if offered and not info.convertible:
                offered = (info.precision,)
            wanted = [precision for precision in offered if precision in precisions or not precisions]
            found += [Variant(backend, device, precision) for precision in wanted]
    if not found:
        raise InputError(
            f"{model.name} cannot be served with these backends, devices and precisions here. pytorch needs "
            "a checkpoint, tensorrt and fp16 need a GPU, and a finished export has its own precision only."
        )
    return found


class VariantExporter:
    """Exports the variants of one model into a folder. A checkpoint is traced once.

    `ready_int8` is the file of a named model that a CPU gets by default, if that is in INT8.
    """

    def __init__(
        self, model: Path, info: ModelInfo, crops: Sequence[ImageInput], folder: Path, ready_int8: Path | None
    ) -> None:
        self._ready_int8 = ready_int8
        self._model = model
        self._info = info
        self._crops = crops
        self._folder = folder

    def file_for(self, variant: Variant) -> Path:
        """The model's own file if that serves as this variant, or else its export, made on first need."""
        from vreid_infer.export.convert import export

        if self._ready_int8 and variant == _CPU_INT8:
            return self._ready_int8
        if self._is_the_model(variant):
            return self._model
        out = self._folder / f"{variant}{variant.format.suffix}".replace(":", "")
        if not out.exists():
            starts_from_plain = self._info.convertible and variant != _PLAIN
            export(
                self.file_for(_PLAIN) if starts_from_plain else self._model,
                out,
                target=variant.target,
                precision=variant.precision,
                crops=self._crops,
                device=variant.device,
            )
        return out

    def export_command(self, variant: Variant, model_name: str) -> str | None:
        """The command by which a user makes this variant, or None if the model serves as it is."""
        is_served = variant == _CPU_INT8 if self._ready_int8 else self._is_the_model(variant)
        if is_served:
            return None
        words = ["vreid", "export"]
        if model_name:
            words.append(model_name)
        words += ["-o", f"best{variant.format.suffix}", "--precision", variant.precision]
        if variant.format is ONNX and variant.target == "tensorrt":
            words += ["--target", "tensorrt"]
        if variant.precision == "int8" and self._info.convertible:
            words += ["--calibration", "DATA"]
        return shlex.join(words)

    def _is_the_model(self, variant: Variant) -> bool:
        if variant.format is not format_of(self._model):
            return False
        is_plain = (variant.device, variant.precision) == (_PLAIN.device, _PLAIN.precision)
        return is_plain or variant.format is CHECKPOINT or not self._info.convertible


def _backends_for(own: Format, asked: Sequence[str]) -> list[str]:
    """Those that run this format or an export of it. Engines take minutes to build, so need asking."""
    if own is ENGINE:
        default = possible = set(own.backends)
    else:
        default = {*own.backends, *ONNX.backends}
        possible = {*default, *ENGINE.backends}
    if not asked:
        return sorted(default)
    return [backend for backend in dict.fromkeys(asked) if backend in possible]


def _device_names(devices: Sequence[str]) -> Iterator[str]:
    for kind, gpu in dict.fromkeys(map(parse_device, devices or ["auto"])):
        if kind != "cuda":
            yield "cpu"
        if kind == "cuda" or (kind == "auto" and driver.gpu_count()):
            yield f"cuda:{gpu}"
