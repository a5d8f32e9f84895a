"""The model record: what a model is and how to feed it. It travels inside every model file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.conventions import FLOAT_TARGETS, PRESETS
from vreid_infer.support.arrays import MAX_DIM
from vreid_infer.support.checks import BAD_RECORD, require_choice, require_number
from vreid_infer.support.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "vreid_infer"
INPUT, OUTPUT = "images", "vectors"  # in ONNX graphs and engines
VIEW_PREFIX = "view:"  # marks the inner tensors that `vreid explain` draws
RESIZE_FILTERS = "bilinear", "bicubic", "opencv"
PRECISIONS = "fp32", "fp16", "int8"
MIN_SIZE, MAX_SIZE, MAX_BATCH = 32, 2048, 1024
_KINDS = {
    str: ("architecture", "fingerprint"),
    bool: ("retinex_in_graph", "plugin"),
    dict: ("options", "provenance"),
}


@dataclass(frozen=True)
class Retinex:
    """Settings of the illumination correction; docs/preprocessing.md has the formula."""

    sigmas: tuple[float, float, float] = (15.0, 80.0, 250.0)  # in pixels, for a side of 256
    strength: float = 0.5  # the share of the illumination to remove
    target: float = 128.0  # the illumination level that is left as it is
    offset: float = 8.0  # bounds the gain in the dark

    def __post_init__(self) -> None:
        sigmas_fit = len(self.sigmas) == 3 and all(4 <= sigma <= 4096 for sigma in self.sigmas)
        if not (
            sigmas_fit and 0 <= self.strength <= 1 and 1 <= self.target <= 255 and 4 <= self.offset <= 255
        ):
            raise InputError(
                "expected three sigmas of 4 to 4096, a strength of 0 to 1, a target of 1 to 255 "
                f"and an offset of 4 to 255, got {self}"
            )


@dataclass(frozen=True)
class ModelInfo:
    """Models take (N, size, size, 3) uint8 RGB, normalise it themselves and return unit vectors."""

    architecture: str
    size: int
    dim: int
    retinex: Retinex | None
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # the architecture's switches
    resize: str = "bilinear"  # or "bicubic", both Pillow's; or "opencv", bilinear without antialiasing
    # ImageNet's, but equal across the channels, so that INT8 models take the pixels without rounding.
    mean: tuple[float, float, float] = (114.0, 114.0, 114.0)
    std: tuple[float, float, float] = (58.0, 58.0, 58.0)
    precision: str = "fp32"
    target: str = "onnxruntime"  # or "tensorrt", or one of conventions.FLOAT_TARGETS
    retinex_in_graph: bool = False
    plugin: bool = False  # the warp is the TensorRT plugin's node
    height: int | None = None  # of an imported model whose input is not square
    fixed_batch: int | None = None  # of an imported graph that takes no other
    fingerprint: str = ""  # shared by a checkpoint and all its exports
    calibration: Calibration | None = None
    provenance: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for side in self.size, self.size if self.height is None else self.height:
            require_number("the input size", side, MIN_SIZE, MAX_SIZE, whole=True)
        require_number("the vector length", self.dim, 1, MAX_DIM, whole=True)
        if self.fixed_batch is not None:
            require_number("the fixed batch size", self.fixed_batch, 1, MAX_BATCH, whole=True)
        for _, mean, std in zip("RGB", self.mean, self.std, strict=True):
            require_number("the mean", mean, -1e6, 1e6)
            require_number("the deviation", std, 1e-6, 1e6)
        require_choice("the resize filter", self.resize, RESIZE_FILTERS)
        require_choice("the precision", self.precision, PRECISIONS)
        require_choice("the target", self.target, ("onnxruntime", "tensorrt", *FLOAT_TARGETS))
        for kind, names in _KINDS.items():
            for name in names:
                if not isinstance(getattr(self, name), kind):
                    raise InputError(
                        f"expected {name} to be a {kind.__name__}, got {getattr(self, name)!r:.60}"
                    )

    @property
    def convertible(self) -> bool:
        """Whether exports can start from it. Any other file can only become an engine or a host's folder."""
        return self.target == "onnxruntime" and self.precision != "int8" and not self.retinex_in_graph

    @property
    def shape(self) -> tuple[int, int, int]:
        """One input image's height, width and channels."""
        return self.height or self.size, self.size, 3

    @property
    def host_retinex(self) -> Retinex | None:
        """The Retinex that preprocessing must apply."""
        return None if self.retinex_in_graph else self.retinex

    def to_metadata(self) -> dict[str, str]:
        """The entry to store in a model file's metadata."""
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str] | None, source: object) -> "ModelInfo":
        """Read the record from the metadata of the file `source`."""
        if not metadata or METADATA_KEY not in metadata:
            raise InputError(
                f"{source}: has no vreid-infer model record, so its preprocessing is unknown. "
                f"Import it first: vreid import {source} --from PRESET -o OUT{Path(str(source)).suffix} "
                f"(the presets are {', '.join(PRESETS)})"
            )
        try:
            fields = json.loads(metadata[METADATA_KEY])
            version = fields.pop("format_version")
            if version == FORMAT_VERSION:
                if (retinex := fields["retinex"]) is not None:
                    fields["retinex"] = Retinex(**{**retinex, "sigmas": tuple(retinex["sigmas"])})
                if (calibration := fields.get("calibration")) is not None:
                    fields["calibration"] = Calibration.from_fields(calibration)
                return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})
        except BAD_RECORD as error:
            raise InputError(f"{source}: damaged model record ({error}). Export or copy it again.") from error
        raise InputError(
            f"{source}: expected model format {FORMAT_VERSION}, got {version!r}. Upgrade vreid-infer."
        )
