"""Copies a model file with a "no match" calibration in its record."""

from dataclasses import replace
from pathlib import Path

import onnx

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.engine_file import read_engine, write_engine
from vreid_infer.models.formats import ENGINE, ONNX, format_of
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.extras import import_extra
from vreid_infer.support.files import check_output, write_file


def copy_with_calibration(source: Path, out: Path, calibration: Calibration) -> None:
    """Write the same model, in the same format and with the same fingerprint, with `calibration` added."""

    def calibrated(metadata: dict[str, str]) -> ModelInfo:
        return replace(ModelInfo.from_metadata(metadata, source), calibration=calibration)

    kind = format_of(source)
    check_output(out, kind.suffix)
    if kind is ENGINE:
        engine = read_engine(source)
        info = replace(engine.info, calibration=calibration)
        write_engine(replace(engine, info=info), out)
    elif kind is ONNX:
        model = onnx.load(source, load_external_data=False)
        info = calibrated({entry.key: entry.value for entry in model.metadata_props})
        onnx.helper.set_model_props(model, info.to_metadata())
        write_file(out, model.SerializeToString())
    else:
        tensors = import_extra("safetensors.numpy", "train")
        with tensors.safe_open(source, "np") as file:
            info = calibrated(file.metadata())
        write_file(out, tensors.save(tensors.load_file(source), info.to_metadata()))
