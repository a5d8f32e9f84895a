"""A model in a repository of Triton Inference Server."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from vreid_infer.export.stored_record import require_replaceable, would_replace
from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import write_files

DEFAULT_NAME = "vreid"
# By default, the ONNX Runtime backend times every kernel again whenever the batch size changes.
HEURISTIC_SEARCH = 'parameters { key: "cudnn_conv_algo_search" value { string_value:"1" } }\n'


@dataclass(frozen=True)
class TritonModel:
    """Where one version of a model goes. All its versions share one configuration, which fits the latest."""

    repository: Path
    name: str
    version: int
    is_plan: bool

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.name, re.ASCII):
            raise InputError(
                f"expected a Triton name of letters, digits, '_', '-' and '.', got {self.name!r}"
            )
        require_number("the Triton version", self.version, 1, 2**31, whole=True)

    @property
    def settings(self) -> Path:
        """The configuration, which holds the model's record."""
        return self.repository / self.name / "config.pbtxt"

    @property
    def model(self) -> Path:
        """The ONNX file or the plan."""
        return self.settings.with_name(str(self.version)) / ("model.plan" if self.is_plan else "model.onnx")

    def require_place(self, info: ModelInfo, overwrite: bool) -> None:
        """Refuse a version that Triton would not serve, and without `overwrite` another model's."""
        folders = self.settings.parent.glob("*/")
        latest = max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=0)
        if latest > self.version:
            raise InputError(
                f"{self.settings.parent}: has version {latest}, which Triton serves in place of "
                f"{self.version}. Pass --triton-version {latest + 1}, or another --triton-name."
            )
        if overwrite or 0 < latest < self.version:
            return
        if not self.settings.is_file():
            require_replaceable(self.model, info)
        elif info.fingerprint.encode() not in self.settings.read_bytes():
            others = f"--triton-name or --triton-version {self.version + 1}"
            raise would_replace(self.settings, f"another model, which {others} would keep")

    def write(self, content: bytes, info: ModelInfo, max_batch: int) -> None:
        """Write the model, and its configuration with the record as a parameter."""
        ((key, record),) = info.to_metadata().items()
        config = f"""\
name: "{self.name}"
platform: "{"tensorrt_plan" if self.is_plan else "onnxruntime_onnx"}"
max_batch_size: {max_batch}
input [ {{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [ {info.shape[0]}, {info.size}, 3 ] }} ]
output [ {{ name: "{OUTPUT}" data_type: TYPE_FP32 dims: [ {info.dim} ] }} ]
dynamic_batching {{ max_queue_delay_microseconds: 500 }}
{"" if self.is_plan else HEURISTIC_SEARCH}\
parameters {{ key: "{key}" value {{ string_value: {json.dumps(record)} }} }}
"""
        write_files({self.settings: config.encode(), self.model: content})
