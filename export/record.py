"""Copies a model file with a calibration in its record."""

from dataclasses import replace
from pathlib import Path

import onnx

from vreid_infer.models.calibration import Calibration
from vreid_infer.models.engine_file import read_engine, write_engine
from vreid_infer.models.record import ModelInfo
from vreid_infer.support.files import check_output, write_file
from vreid_infer.support.system import import_extra


def copy_with_record(source: Path, out: Path, calibration: Calibration) -> None:
    def calibrated(metadata: dict[str, str]) -> ModelInfo:
        return replace(ModelInfo.from_metadata(metadata, source), calibration=calibration)

    suffix = source.suffix.lower()
    check_output(out, suffix)
    if suffix == ".engine":
        engine = read_engine(source)
        write_engine(replace(engine, info=replace(engine.info, calibration=calibration)), out)
    elif suffix == ".onnx":
        model = onnx.load(source, load_external_data=False)
        info = calibrated({entry.key: entry.value for entry in model.metadata_props})
        onnx.helper.set_model_props(model, info.to_metadata())
        write_file(out, model.SerializeToString())
    else:
        tensors = import_extra("safetensors.numpy", "train")
        with tensors.safe_open(source, "np") as file:
            info = calibrated(file.metadata())
        write_file(out, tensors.save(tensors.load_file(source), info.to_metadata()))
