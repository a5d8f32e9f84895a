"""What each target of `vreid export` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Form:
    graph: str  # whose conventions the ONNX graph follows
    precisions: tuple[str, ...]  # the first is the default
    engine: bool = False


FORMS = {
    "onnxruntime": Form("onnxruntime", ("fp32", "fp16", "int8")),
    "tensorrt": Form("tensorrt", ("fp16", "fp32", "int8")),
    "engine": Form("tensorrt", ("fp16", "fp32", "int8"), engine=True),
    "triton": Form("tensorrt", ("fp16", "fp32")),
    "triton-tensorrt": Form("tensorrt", ("fp16", "fp32", "int8"), engine=True),
    "boxmot": Form("boxmot", ("fp32", "int8")),
    "ultralytics": Form("ultralytics", ("fp32", "int8")),
    "deepstream": Form("deepstream", ("fp32",)),  # its FP16 mode would lower the sensitive parts too
}
TARGETS = tuple(name for name in FORMS if name != "engine")  # which an output name asks for
