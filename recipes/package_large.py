"""Turns WORK/large.safetensors into large's two files in the package: its parts, and its INT8 ranges."""

import numpy as np
import onnx

from recipes.sources import sources_from_command_line
from vreid_infer.backends.loading import read_info
from vreid_infer.export.convert import export
from vreid_infer.export.int8.products import measure_spreads
from vreid_infer.export.served_forms import LARGE_SPREADS
from vreid_infer.export.source import open_source
from vreid_infer.models.assembly import borrowed_weights
from vreid_infer.models.named import LARGE, SMALL
from vreid_infer.pixels.preprocess import prepare_batch
from vreid_infer.support.files import atomic_path, write_file

TOLERANCE = 1e-6  # folding a norm again may move a weight's last bit


def _empty_borrowed(model: onnx.ModelProto) -> None:
    """Take out the numbers of each weight that `assemble` can put back."""
    borrowed = borrowed_weights(SMALL.file)
    for tensor in model.graph.initializer:
        own = onnx.numpy_helper.to_array(tensor)
        other = borrowed.get(tensor.name)
        if other is not None and other.shape == own.shape and np.allclose(own, other, TOLERANCE, 1e-9):
            tensor.ClearField("raw_data")


def main() -> None:
    """Export, measure, leave out what exists elsewhere, and print the fingerprint."""
    data = sources_from_command_line(__doc__)
    whole = data.work / "large.onnx"
    crops = data.calibration_crops()
    export(data.work / "large.safetensors", whole, crops=crops[:4], overwrite=True)
    info = read_info(whole)

    spreads = measure_spreads(open_source(whole).read_graph(), prepare_batch(crops, info))
    with atomic_path(LARGE_SPREADS) as temporary:
        np.savez(temporary, allow_pickle=False, **spreads)

    model = onnx.load(whole)
    _empty_borrowed(model)
    write_file(LARGE.file, model.SerializeToString())
    print(f"large is {info.fingerprint}")


if __name__ == "__main__":
    main()
