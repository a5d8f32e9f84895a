"""The folders that Triton Inference Server and DeepStream load."""

import json
from pathlib import Path

from vreid_infer.models.record import INPUT, OUTPUT, ModelInfo
from vreid_infer.support.files import write_files

TRITON_MODEL = "vreid"


def files_of(host: str, out: Path, info: ModelInfo, is_plan: bool = False) -> tuple[Path, Path]:
    """The settings file, which names the model's fingerprint, and the model file in a host's folder."""
    if host == "triton":
        folder = out / TRITON_MODEL
        return folder / "config.pbtxt", folder / "1" / ("model.plan" if is_plan else "model.onnx")
    # DeepStream keeps its engine beside the model, so new weights need a new name.
    return out / "reid.yml", (out / f"vreid-{info.fingerprint}.onnx").resolve()


def write_triton(repository: Path, content: bytes, info: ModelInfo, max_batch: int, is_plan: bool) -> None:
    """Add an ONNX file or a plan to a Triton model repository, with the record as a parameter."""
    settings, model = files_of("triton", repository, info, is_plan)
    ((key, record),) = info.to_metadata().items()
    config = f"""\
name: "{TRITON_MODEL}"
platform: "{"tensorrt_plan" if is_plan else "onnxruntime_onnx"}"
max_batch_size: {max_batch}
input [ {{ name: "{INPUT}" data_type: TYPE_UINT8 dims: [ {info.shape[0]}, {info.size}, 3 ] }} ]
output [ {{ name: "{OUTPUT}" data_type: TYPE_FP32 dims: [ {info.dim} ] }} ]
dynamic_batching {{ max_queue_delay_microseconds: 500 }}
parameters {{ key: "{key}" value {{ string_value: {json.dumps(record)} }} }}
"""
    write_files({settings: config.encode(), model: content})


def write_deepstream(folder: Path, content: bytes, info: ModelInfo, max_batch: int) -> None:
    """Write an ONNX file into a folder, with the ReID section of an nvtracker configuration for it."""
    settings, model = files_of("deepstream", folder, info)
    config = f"""\
%YAML:1.0
ReID:
  reidType: 2
  batchSize: {max_batch}
  workspaceSize: 1000
  reidFeatureSize: {info.dim}
  reidHistorySize: 100
  inferDims: [3, {info.shape[0]}, {info.size}]
  networkMode: 0
  inputOrder: 0
  colorFormat: 0
  offsets: [0.0, 0.0, 0.0]
  netScaleFactor: 1.0
  keepAspc: 0
  addFeatureNormalization: 0
  onnxFile: {json.dumps(str(model), ensure_ascii=False)}
  modelEngineFile: {json.dumps(f"{model}_b{max_batch}_gpu0_fp32.engine", ensure_ascii=False)}
"""
    write_files({settings: config.encode(), model: content})
