"""One model to one deployable form, checked against its source before anything is written."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vreid_infer.backends.cuda import driver
from vreid_infer.backends.cuda.buckets import default_batch_size
from vreid_infer.backends.loading import served_file
from vreid_infer.backends.onnx_cpu import OnnxBackend
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.backends.protocol import Backend
from vreid_infer.backends.tensorrt_backend import TensorRTBackend, load_tensorrt
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.export import rewrites
from vreid_infer.export.accuracy import measure_change, require_no_loss, sample_to_score
from vreid_infer.export.deepstream import DeepStreamModel
from vreid_infer.export.engine import build_engine
from vreid_infer.export.graph import serialise, to_proto
from vreid_infer.export.lowering import lower
from vreid_infer.export.parity import Parity, check_parity, required_cosine
from vreid_infer.export.planning import choose_target, divide_crops, exported_info
from vreid_infer.export.source import open_source
from vreid_infer.export.stored_record import require_replaceable
from vreid_infer.export.targets import FORMS, Form
from vreid_infer.export.triton import DEFAULT_NAME, TritonModel
from vreid_infer.models.engine_file import write_engine
from vreid_infer.models.named import model_file, named_model
from vreid_infer.models.record import MAX_BATCH, ModelInfo
from vreid_infer.pixels.images import ImageInput
from vreid_infer.support.checks import require_number
from vreid_infer.support.cores import thread_count
from vreid_infer.support.devices import parse_device
from vreid_infer.support.errors import InputError
from vreid_infer.support.files import PathLike, check_output, write_file

log = logging.getLogger(__name__)


def export(
    source: PathLike,
    out: PathLike,
    *,
    target: str | None = None,
    precision: str | None = None,
    crops: Sequence[ImageInput] = (),
    plugin: bool = False,
    graph_retinex: bool | None = None,
    max_batch: int | None = None,
    device: str = "auto",
    labelled: Dataset | None = None,
    allow_loss: bool = False,
    overwrite: bool = False,
    triton_name: str = DEFAULT_NAME,
    triton_version: int = 1,
) -> Parity:
    """Convert a model to ONNX, an engine or a host's folder, and write it if it agrees with its source.

    Args:
        source: A model's name, a checkpoint, a training run's folder or one of our ONNX files.
        out: OUT.onnx; OUT.engine, to build an engine on this machine's GPU; or a folder, for Triton and
            DeepStream.
        target: The program that will run it: "onnxruntime" (the default), "tensorrt" (the default for an
            engine), "triton", "triton-tensorrt", "deepstream", "boxmot" or "ultralytics".
        precision: "fp32", "fp16" or "int8". By default, "fp16" for TensorRT and Triton, else "fp32".
        crops: Typical crops, as paths, encoded files, PIL images or (H, W, 3) uint8 BGR arrays. Up to 32
            check the export; without any, drawn vehicles do. INT8 needs at least 8, and calibrates on others,
            unless it is a named model's for "onnxruntime".
        plugin: Whether LFASM's warp runs in our TensorRT plugin.
        graph_retinex: Whether the graph applies Retinex itself. By default, unless for "onnxruntime".
        max_batch: The most images that an engine or a host takes at once. By default 64, or fewer for an
            input above 256 pixels.
        device: "cuda:N", the GPU to build an engine on.
        labelled: Images from `read_dataset`, on which to measure the change in mAP.
        allow_loss: Whether to keep an INT8 export that loses more mAP than chance would explain.
        overwrite: Whether `out` may replace another model.
        triton_name: The model's name in a Triton repository.
        triton_version: Its version there. Earlier versions stay, and Triton serves the latest.

    Returns:
        The mean and the worst cosine between the export's vectors and the source's, and any change in mAP.

    Raises:
        FileExistsError: `out` holds another model.
        ValueError: The arguments do not go together, or the source is damaged.
        RuntimeError: The export differs too much from its source, or needs a GPU that is not there.
    """
    named = named_model(source)
    source = model_file(source)
    out = Path(out)
    gpu = parse_device(device).gpu
    target = choose_target(target, source, out)
    form = FORMS[target]
    if form.engine:  # before the slow work, so that a missing GPU or package shows at once
        driver.get_device(gpu)
        load_tensorrt()

    reference, read_graph = open_source(source)
    info = exported_info(reference.info, target, precision, graph_retinex)
    host = _host_folder(form, out, info, triton_name, triton_version)
    if host:
        check_output(host.model, inputs=[source])
        host.require_place(info, overwrite)
    elif not overwrite:
        require_replaceable(out, info)
    if max_batch is None:
        max_batch = default_batch_size(info)
    require_number("the largest batch", max_batch, 1, MAX_BATCH, whole=True)
    if plugin and not form.plugin:
        raise InputError(f"the plugin runs only in TensorRT, not in {target}. Leave out --plugin.")
    converting = reference.info.convertible  # a finished export is only built or wrapped
    is_cpu_int8 = (target, info.precision, info.retinex_in_graph) == ("onnxruntime", "int8", False)
    if named and named.is_int8_on_cpu and is_cpu_int8 and not crops:
        converting = False  # the form that it is served in needs no calibration
        read_graph = open_source(served_file(named, on_gpu=False)).read_graph
    chosen = divide_crops(crops, quantizing=converting and info.precision == "int8")

    log.info("exporting %s for %s in %s", source, target, info.precision)
    model = read_graph()
    if converting:
        lower(model, info, reference.info, chosen.to_calibrate or chosen.to_check)
    content = serialise(model, info)
    on_cpu = OnnxBackend(OnnxFile(content, "the export"), thread_count(None))
    parity = check_parity(reference, on_cpu, chosen.to_check, required_cosine(info.precision))
    sample = sample_to_score(labelled) if labelled else None

    def with_accuracy(parity: Parity, converted: Backend) -> Parity:
        if sample is None:
            return parity
        accuracy = measure_change(reference, converted, sample)
        if info.precision == "int8" and not allow_loss:
            require_no_loss(accuracy)
        return replace(parity, accuracy=accuracy)

    if plugin:  # only now, since ONNX Runtime cannot run the plugin's node
        rewrites.use_plugin(model)
        info = replace(info, plugin=True)
        content = serialise(model, info)
    if not form.engine:
        parity = with_accuracy(parity, on_cpu)
        if host:
            host.write(content, info, max_batch)
        else:
            write_file(out, content)
        return parity

    log.info("building an engine on cuda:%d, for batches of up to %d", gpu, max_batch)
    engine = build_engine(to_proto(model), info, gpu, max_batch)
    on_gpu = TensorRTBackend(engine, gpu, threads=1)
    parity = check_parity(reference, on_gpu, chosen.to_check, required_cosine(info.precision, on_gpu=True))
    parity = with_accuracy(parity, on_gpu)
    if host:
        host.write(engine.plan, info, max_batch)
    else:
        write_engine(engine, out)
    return parity


def _host_folder(
    form: Form, out: Path, info: ModelInfo, triton_name: str, triton_version: int
) -> TritonModel | DeepStreamModel | None:
    if form.host == "triton":
        return TritonModel(out, triton_name, triton_version, is_plan=form.engine)
    if (triton_name, triton_version) != (DEFAULT_NAME, 1):
        raise InputError("a Triton name or version needs --target triton or triton-tensorrt")
    return DeepStreamModel(out, info.fingerprint) if form.host else None
