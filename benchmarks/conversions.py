"""`export` and `import`, as commands in new processes and from Python, beside the makers' own converters."""

from pathlib import Path

import torch
import torchvision

from benchmarks.commands import launch, print_command, print_cost
from benchmarks.options import Options
from benchmarks.timing import once
from tests.helpers import fastreid_tensors
from vreid_infer.export.convert import export
from vreid_infer.train.loop import train
from vreid_infer.train.recipes import resolve

# Neither peer checks its result.
TORCH_EXPORT = """
import sys, torch
from vreid_infer.train.models.checkpoint import load_checkpoint
from pathlib import Path
network = load_checkpoint(Path(sys.argv[1])).eval()
images = torch.zeros(2, network.info.size, network.info.size, 3, dtype=torch.uint8)
torch.onnx.export(network, (images,), "by-hand.onnx", dynamic_shapes=[{0: "batch"}], external_data=False)
"""
QUANTIZE_STATIC = """
import glob, sys, numpy
from PIL import Image
from onnxruntime.quantization import CalibrationDataReader, quantize_static
model, folder, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
files = iter(sorted(glob.glob(folder + "/**/*.jpg", recursive=True))[:128])
class Crops(CalibrationDataReader):
    def get_next(self):
        file = next(files, None)
        return file and {"images": numpy.asarray(Image.open(file).resize((size, size), 2))[None]}
quantize_static(model, "by-hand-int8.onnx", Crops(), per_channel=True)
"""
SIZES = {"ResNet-18 at 128": ("resnet18", 128), "ResNet-50 at 256": ("resnet50", 256)}


def of_a_checkpoint(options: Options, backbone: str, size: int) -> None:
    folder, data = options.scratch / backbone, options.source.absolute()
    settings = resolve("sdlau", backbone=backbone, size=size, max_steps=2, batch_vehicles=2)
    train(options.data, folder / "run", *settings, device="cpu")

    print_command("export run -o fp32.onnx", folder)
    print_cost("torch.onnx.export", *launch(TORCH_EXPORT, "run/model.safetensors", folder=folder))
    print_command("export fp32.onnx --target tensorrt -o fp16.onnx", folder)
    (folder / "crops").symlink_to(data)
    print_command("export fp32.onnx --precision int8 --calibration crops --allow-loss -o int8.onnx", folder)
    print_cost("quantize_static", *launch(QUANTIZE_STATIC, "fp32.onnx", data, size, folder=folder))

    crops = [sample.path for sample in options.data.train]
    once("  export(), to FP32", lambda: export(folder / "run", folder / "again.onnx"))
    to_int8 = folder / "fp32.onnx", folder / "again-int8.onnx"
    once("  export(), to INT8 without labels", lambda: export(*to_int8, precision="int8", crops=crops))


def write_foreign_models(folder: Path) -> None:
    torch.save({"model": fastreid_tensors(quiet=True)}, folder / "sbs.pth")
    for name in "resnet18", "resnet101":
        network = torchvision.models.get_model(name).eval()
        example = (torch.zeros(1, 3, 256, 256),)
        torch.onnx.export(network, example, folder / f"{name}.onnx", external_data=False, verbose=False)


def run(options: Options) -> None:
    print("Named models")
    for model in options.size(("small", "large"), ("small",)):
        print_command(f"export {model} -o {model}.onnx", options.scratch)
        print_command(f"export {model} --target tensorrt -o {model}-fp16.onnx", options.scratch)
    if options.quick:
        return

    print("\nImports")
    write_foreign_models(options.scratch)
    print_command("import sbs.pth --from fastreid -o sbs.safetensors", options.scratch)
    for name in "resnet18", "resnet101":
        print_command(f"import {name}.onnx --from torchreid -o our-{name}.onnx", options.scratch)

    for title, (backbone, size) in SIZES.items():
        print(f"\nSDLAU, {title}")
        of_a_checkpoint(options, backbone, size)
