"""Turns WORK/trained.safetensors into small's two files in the package: one in floats, one in INT8."""

from recipes.sources import sources_from_command_line
from recipes.train_small import STEPS
from vreid_infer.datasets.dataset import by_vehicle
from vreid_infer.datasets.trained_on import PROVENANCE_KEY, marks_for
from vreid_infer.export.convert import export
from vreid_infer.models.named import SMALL, SMALL_1, WEIGHTS
from vreid_infer.train.models.checkpoint import load_checkpoint, save_checkpoint


def main() -> None:
    """Record where it came from, export, and print the fingerprint."""
    data = sources_from_command_line(__doc__)
    network = load_checkpoint(data.work / "trained.safetensors")
    provenance = {
        "recipe": "recipes.train_small",
        "start": SMALL_1.fingerprint,
        "steps": STEPS,
        "images": len(data.samples()),
        "vehicles": len(by_vehicle(data.samples())),
        PROVENANCE_KEY: marks_for(data.twocam),
    }
    checkpoint = data.work / "small.safetensors"
    info = save_checkpoint(network, checkpoint, provenance)

    crops = data.calibration_crops()
    export(checkpoint, SMALL.file, precision="fp16", crops=crops, overwrite=True)
    parity = export(SMALL.file, WEIGHTS / "small-int8.onnx", precision="int8", crops=crops, overwrite=True)
    print(f"small is {info.fingerprint}; INT8: {parity}")


if __name__ == "__main__":
    main()
