"""The model record: what a model is and how to feed it. It travels inside every model file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.conventions import FLOAT_TARGETS, PRESETS
from vreid_infer.models.named import name_of
from vreid_infer.support.arrays import MAX_DIM
from vreid_infer.support.checks import BAD_RECORD, require_choice, require_number
from vreid_infer.support.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "vreid_infer"

# The names of tensors in ONNX graphs and engines.
INPUT = "images"
OUTPUT = "vectors"
VIEW_PREFIX = "view:"  # marks the inner tensors that `vreid explain` draws

RESIZE_FILTERS = "bilinear", "bicubic", "opencv"
PRECISIONS = "fp32", "fp16", "int8"
MIN_SIZE = 32
MAX_SIZE = 2048
MAX_BATCH = 1024

_FIELD_TYPES = {
    "architecture": str,
    "fingerprint": str,
    "retinex_in_graph": bool,
    "plugin": bool,
    "options": dict,
    "provenance": dict,
}


@dataclass(frozen=True)
class Retinex:
    """Settings of the illumination correction, which divides each pixel by an estimate of its light.

    Attributes:
        sigmas: The widths of the three blurs that estimate the light, in pixels for a side of 256.
        strength: The share of the illumination to remove, from 0 to 1.
        target: The illumination, in grey levels, that is left as it is.
        offset: Grey levels added to the illumination, which bound the gain in the dark.
    """

    sigmas: tuple[float, float, float] = (15.0, 80.0, 250.0)
    strength: float = 0.5
    target: float = 128.0
    offset: float = 8.0

    def __post_init__(self) -> None:
        if len(self.sigmas) != 3:
            raise InputError(f"expected three sigmas, got {self.sigmas!r:.60}")
        for sigma in self.sigmas:
            require_number("a sigma", sigma, 4, 4096)
        require_number("the strength", self.strength, 0, 1)
        require_number("the target", self.target, 1, 255)
        require_number("the offset", self.offset, 4, 255)


@dataclass(frozen=True)
class ModelInfo:
    """What a model is and how to feed it; `Embedder.info` gives one.

    A model takes (N, height, size, 3) uint8 RGB, normalises it itself and returns (N, dim) unit vectors.

    Attributes:
        architecture: "sdlau", "lfasm", "fused", "fastreid" or "imported".
        size: The input's width in pixels, and its height too unless `height` is set.
        dim: The length of a vector.
        retinex: The illumination correction that the model expects, if any.
        options: The architecture's switches.
        resize: "bilinear" or "bicubic", both Pillow's; or "opencv", bilinear without antialiasing.
        mean: What the model subtracts from each channel, in grey levels.
        std: What it then divides each channel by.
        precision: "fp32", "fp16" or "int8".
        target: The program that the graph was made for, such as "onnxruntime" or "tensorrt".
        retinex_in_graph: Whether the graph applies `retinex` itself.
        plugin: Whether the warp is the TensorRT plugin's node.
        height: The input's height in pixels, for an imported model.
        fixed_batch: The only batch size that an imported graph takes, if it takes no other.
        fingerprint: Shared by a checkpoint and all its exports. Vectors compare only within one.
        calibration: What a search derives its "no match" threshold from.
        provenance: How the model was trained, or where it was imported from.
    """

    architecture: str
    size: int
    dim: int
    retinex: Retinex | None
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    resize: str = "bilinear"
    # ImageNet's, but equal across the channels, so that INT8 models take the pixels without rounding.
    mean: tuple[float, float, float] = (114.0, 114.0, 114.0)
    std: tuple[float, float, float] = (58.0, 58.0, 58.0)
    precision: str = "fp32"
    target: str = "onnxruntime"
    retinex_in_graph: bool = False
    plugin: bool = False
    height: int | None = None
    fixed_batch: int | None = None
    fingerprint: str = ""
    calibration: Calibration | None = None
    provenance: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        require_input_side(self.size)
        if self.height is not None:
            require_input_side(self.height)
        require_number("the vector length", self.dim, 1, MAX_DIM, whole=True)
        if self.fixed_batch is not None:
            require_number("the fixed batch size", self.fixed_batch, 1, MAX_BATCH, whole=True)
        for _, mean, std in zip("RGB", self.mean, self.std, strict=True):
            require_number("the mean", mean, -1e6, 1e6)
            require_number("the deviation", std, 1e-6, 1e6)
        require_choice("the resize filter", self.resize, RESIZE_FILTERS)
        require_choice("the precision", self.precision, PRECISIONS)
        require_choice("the target", self.target, ("onnxruntime", "tensorrt", *FLOAT_TARGETS))
        for name, kind in _FIELD_TYPES.items():
            value = getattr(self, name)
            if not isinstance(value, kind):
                raise InputError(f"expected {name} to be a {kind.__name__}, got {value!r:.60}")

    @property
    def convertible(self) -> bool:
        """Whether exports can start from this file. Any other is only built or put in a host's folder.

        For this library's own use.
        """
        return self.target == "onnxruntime" and self.precision != "int8" and not self.retinex_in_graph

    @property
    def is_cpu_int8(self) -> bool:
        """Whether it is quantised for ONNX Runtime's CPU kernels, in a form that no GPU runs fast.

        For this library's own use.
        """
        return self.precision == "int8" and self.target != "tensorrt"

    @property
    def shape(self) -> tuple[int, int, int]:
        """One input image's height, width and channels."""
        return self.height or self.size, self.size, 3

    @property
    def host_retinex(self) -> Retinex | None:
        """The Retinex that preprocessing must apply: none if the graph applies it.

        For this library's own use.
        """
        return None if self.retinex_in_graph else self.retinex

    def to_metadata(self) -> dict[str, str]:
        """For this library's own use: this record as the one entry to store in a model file's metadata."""
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, source: object) -> "ModelInfo":
        """Read the record from a model file's metadata. Errors name the file as `source`.

        For this library's own use.
        """
        if not metadata or METADATA_KEY not in metadata:
            raise InputError(
                f"{source}: has no vreid-infer model record, so its preprocessing is unknown. "
                f"Import it first: vreid import {source} --from PRESET -o OUT{Path(str(source)).suffix} "
                f"(the presets are {', '.join(PRESETS)})"
            )
        try:
            stored = json.loads(metadata[METADATA_KEY])
            version = stored.pop("format_version")
            if version == FORMAT_VERSION:
                return cls(**_with_types(stored))
        except BAD_RECORD as error:
            raise InputError(f"{source}: damaged model record ({error}). Export or copy it again.") from error
        raise InputError(
            f"{source}: expected model format {FORMAT_VERSION}, got {version!r}. Upgrade vreid-infer."
        )


def require_input_side(pixels: int) -> None:
    """Refuse a height or width that no model may have."""
    require_number("the input size", pixels, MIN_SIZE, MAX_SIZE, whole=True)


def require_same_model(source: object, maker: str | None, model: ModelInfo, dim: int | None = None) -> None:
    """Refuse to compare the vectors stored in `source` with those of `model`, unless it made them.

    `maker` and `dim` are the fingerprint and the vector length that `source` records; None passes.
    """
    if maker not in (None, model.fingerprint):
        mismatch = (
            f"vectors made by the model {_described(maker)}, but this is {_described(model.fingerprint)}"
        )
    elif dim not in (None, model.dim):
        mismatch = f"{dim}-d vectors, but the model {model.fingerprint} makes {model.dim}-d ones"
    else:
        return
    raise InputError(
        f"{source}: holds {mismatch}. Use that model (--model), or embed the images again into a new file."
    )


def _described(fingerprint: str | None) -> str:
    name = name_of(fingerprint)
    return f'{fingerprint} ("{name}")' if name else str(fingerprint)


def _with_types(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of a record, with JSON's lists and objects turned back into tuples and dataclasses."""
    typed = {**stored, "mean": tuple(stored["mean"]), "std": tuple(stored["std"])}
    if (retinex := stored["retinex"]) is not None:
        typed["retinex"] = Retinex(**{**retinex, "sigmas": tuple(retinex["sigmas"])})
    if (calibration := stored.get("calibration")) is not None:
        typed["calibration"] = Calibration.from_fields(calibration)
    return typed
