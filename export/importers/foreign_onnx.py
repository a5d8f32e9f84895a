"""Gives another project's ONNX model our input, output and record. Needs no torch."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vreid_infer.backends.onnx_cpu import OnnxBackend, OnnxFile, in_fixed_batches
from vreid_infer.export.graph import OPSET, add_constant, replace_nodes, serialise
from vreid_infer.export.half import cast
from vreid_infer.export.parity import REQUIRED_COSINE, check_parity, drawn_crops
from vreid_infer.models.conventions import Convention
from vreid_infer.models.record import INPUT, MAX_SIZE, METADATA_KEY, MIN_SIZE, OUTPUT, ModelInfo
from vreid_infer.support.arrays import Pixels, Vectors, unit_rows
from vreid_infer.support.checks import require_number
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file
from vreid_infer.support.system import thread_count

PREFIX = "net."


def import_onnx(source: PathLike, out: PathLike, convention: Convention) -> ModelInfo:
    """Write the wrapped model if it agrees with the original, with a free batch size if it bears one."""
    check_output(out, ".onnx", source)
    file = OnnxFile.read(Path(source))
    original = _Original(file, convention)

    def attempt(info: ModelInfo) -> ModelInfo:
        content = serialise(
            _wrap(onnx.load_from_string(file.content), info, convention, original.fixed), info
        )
        wrapped = OnnxBackend(OnnxFile(content, source), thread_count(None))
        check_parity(original, wrapped, drawn_crops(), REQUIRED_COSINE["fp32"])
        write_file(out, content)
        return info

    try:
        return attempt(original.info)
    except Exception:  # a graph with its batch size baked in can fail in any way, or just be wrong
        if not original.fixed:
            raise
    return attempt(replace(original.info, fixed_batch=original.fixed))


class _Original:
    """The foreign model as a backend, fed by NumPy."""

    device, lanes, batch_size = "cpu", 1, 4

    def __init__(self, file: OnnxFile, convention: Convention) -> None:
        self._session, self._convention = file.open(thread_count(None)), convention
        if METADATA_KEY in self._session.get_modelmeta().custom_metadata_map:
            raise InputError(f"{file.name}: already has our record. Use it as it is.")
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        shape = inputs[0].shape if inputs else []
        dims = [side if isinstance(side, int) and side > 0 else None for side in shape]
        if (
            (len(inputs), len(outputs), len(dims)) != (1, 1, 4)
            or dims[1] not in (3, None)
            or inputs[0].type != "tensor(float)"
        ):
            ends = ", ".join(f"{end.type} {end.shape}" for end in (*inputs, *outputs))
            raise InputError(
                f"{file.name}: expected one float32 (N, 3, H, W) input and one output, got {ends}"
            )
        self.fixed: int | None = dims[0]
        height, width = (
            own or given for own, given in zip(dims[2:], convention.size or (None, None), strict=True)
        )
        if not height or not width:
            raise InputError(f"{file.name}: its input size is open. Pass its training size as --size.")
        digest = hashlib.sha256(file.content + repr((convention, height, width)).encode())
        for side in height, width:
            require_number("the input size", side, MIN_SIZE, MAX_SIZE, whole=True)
        dim = self._raw(np.zeros((self.fixed or 1, height, width, 3), np.uint8)).shape[1]
        self.info = ModelInfo(
            "imported",
            width,
            dim,
            None,
            {"bgr": convention.bgr},
            convention.resize,
            convention.mean,
            convention.std,
            height=height,
            fingerprint=digest.hexdigest()[:16],
            provenance={"imported_from": Path(str(file.name)).name},
        )

    def run(self, batch: Pixels, alone: bool = True) -> Vectors:
        return unit_rows(in_fixed_batches(self._raw, batch, self.fixed), "the model's output")

    def _raw(self, batch: Pixels) -> Vectors:
        feed = {self._session.get_inputs()[0].name: self._convention.feed(batch)}
        return np.asarray(self._session.run(None, feed)[0]).reshape(len(batch), -1)


def _wrap(
    model: onnx.ModelProto, info: ModelInfo, convention: Convention, baked: int | None
) -> onnx.ModelProto:
    if next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) < OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
    model.ir_version = max(model.ir_version, 8)
    model = onnx.compose.add_prefix(model, PREFIX)
    graph, nodes = model.graph, []
    for number, node in enumerate(graph.node):  # the later conversions want named nodes and plain weights
        node.name = f"{node.name}.{number}"
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            add_constant(graph, node.output[0], numpy_helper.to_array(node.attribute[0].t))
        else:
            nodes.append(node)
    weights = {tensor.name: tensor for tensor in graph.initializer}
    fed = next(value.name for value in graph.input if value.name not in weights)
    for node in nodes if baked and not info.fixed_batch else ():
        if node.op_type == "Reshape" and node.input[0] not in weights and node.input[1] in weights:
            target = numpy_helper.to_array(weights[node.input[1]]).copy()
            if len(target) and target[0] == baked:
                target[0] = 0  # "as the input has it"
                node.input[1] = add_constant(graph, f"{node.name}.shape", target)
                del node.attribute[:]  # allowzero

    def op(kind: str, inputs: list[str], result: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(kind, inputs, [result], f"make.{result}", **attributes)

    mean, std = (
        np.array(values, np.float32).reshape(1, 3, 1, 1) for values in (convention.mean, convention.std)
    )
    before = [
        cast(INPUT, "pixels", TensorProto.FLOAT),
        op("Transpose", ["pixels"], "planes", perm=[0, 3, 1, 2]),
    ]
    if convention.bgr:
        before.append(op("Gather", ["planes", add_constant(graph, "reversed", [2, 1, 0])], "swapped", axis=1))
    before.append(op("Sub", [before[-1].output[0], add_constant(graph, "mean", mean)], "centred"))
    before.append(op("Div", ["centred", add_constant(graph, "std", std)], fed))
    after = [
        op("Flatten", [graph.output[0].name], "flat"),
        op("ReduceL2", ["flat", add_constant(graph, "along", [1])], "length"),
        op("Div", ["flat", "length"], OUTPUT),
    ]
    batch = info.fixed_batch or "batch"
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [batch, *info.shape]))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, [batch, info.dim]))
    replace_nodes(model, before + nodes + after)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)
