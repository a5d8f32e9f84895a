"""What each target of `vreid export` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Form:
    """The form in which a target wants a model."""

    graph: str  # whose conventions the ONNX graph follows
    precisions: tuple[str, ...]  # the first is the default
    engine: bool = False  # the graph is built into a TensorRT engine
    host: str | None = None  # the program whose folder is written, in place of one file
    plugin: bool = False  # it can load our TensorRT plugin
    host_retinex: bool = False  # `Embedder` feeds it, so Retinex may stay outside the graph


_FOR_TENSORRT = "fp16", "fp32", "int8"
FORMS = {
    "onnxruntime": Form("onnxruntime", ("fp32", "fp16", "int8"), host_retinex=True),
    "tensorrt": Form("tensorrt", _FOR_TENSORRT, plugin=True, host_retinex=True),
    "engine": Form("tensorrt", _FOR_TENSORRT, engine=True, plugin=True, host_retinex=True),
    "triton": Form("tensorrt", ("fp16", "fp32"), host="triton"),
    "triton-tensorrt": Form("tensorrt", _FOR_TENSORRT, engine=True, host="triton", plugin=True),
    "boxmot": Form("boxmot", ("fp32", "int8")),
    "ultralytics": Form("ultralytics", ("fp32", "int8")),
    # DeepStream's FP16 mode would lower the sensitive parts too.
    "deepstream": Form("deepstream", ("fp32",), host="deepstream"),
}
TARGETS = tuple(name for name in FORMS if name != "engine")  # which an output name asks for
