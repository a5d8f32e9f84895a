"""The record in a model file of any format: reading it without running the model, and changing it."""

from dataclasses import replace
from pathlib import Path

import onnx

from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.models.calibration import Calibration
from vreid_infer.models.engine_file import read_engine, write_engine
from vreid_infer.models.formats import ENGINE, MAX_MODEL_BYTES, ONNX, format_of
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.extras import import_extra
from vreid_infer.support.files import check_output, require_size, write_file


def read_record(path: Path) -> ModelInfo:
    """The record of one of our models. Any other file raises an error, which may be of any type."""
    kind = format_of(path)
    require_size(path, MAX_MODEL_BYTES, "a model")
    if kind is ENGINE:
        return read_engine(path).info
    if kind is ONNX:
        return OnnxFile.read(path).record()
    with import_extra("safetensors", "train").safe_open(path, "np") as file:
        return ModelInfo.from_metadata(file.metadata(), path)


def copy_with_calibration(source: Path, out: Path, calibration: Calibration | None) -> None:
    """Write the same model, with the same format and fingerprint, and with this calibration or none."""
    kind = format_of(source)
    check_output(out, kind.suffix)
    info = replace(read_record(source), calibration=calibration)
    if kind is ENGINE:
        write_engine(replace(read_engine(source), info=info), out)
    elif kind is ONNX:
        model = onnx.load(source, "protobuf", load_external_data=False)
        onnx.helper.set_model_props(model, info.to_metadata())
        write_file(out, model.SerializeToString())
    else:
        tensors = import_extra("safetensors.numpy", "train")
        write_file(out, tensors.save(tensors.load_file(source), info.to_metadata()))


def require_replaceable(out: Path, new: ModelInfo, recalibrating: bool = False) -> None:
    """Refuse to write a model over a file that holds anything which could not be made from it again."""
    if not out.is_file() or not out.stat().st_size:
        return
    try:
        old = read_record(out)
    except Exception:  # ONNX and safetensors have error types of their own
        raise would_replace(out, "something that is no model of ours") from None
    if old.fingerprint != new.fingerprint:
        raise would_replace(out, f"the model {old.fingerprint}, and this is {new.fingerprint}")
    if old.calibration and not new.calibration and not recalibrating:
        raise would_replace(out, "a calibration that would be lost")


def would_replace(out: Path, content: str) -> FileExistsError:
    """The error for an output name whose file holds `content`."""
    return FileExistsError(f"{out}: holds {content}. Choose another name, or pass --overwrite.")
