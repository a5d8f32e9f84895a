"""An imported SBS R50-ibn beside FastReID's own code."""

import collections
import collections.abc
import importlib
import io
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.options import Options
from benchmarks.scenes import crops, scenes
from benchmarks.timing import THREADS, compare
from vreid_infer import Embedder
from vreid_infer.backends.onnx_file import OnnxFile
from vreid_infer.datasets.dataset import Dataset
from vreid_infer.export.convert import export
from vreid_infer.export.importers.fastreid import import_fastreid
from vreid_infer.models.formats import RUN_MODEL
from vreid_infer.support.arrays import Pixels, unit_rows
from vreid_infer.train.loop import train
from vreid_infer.train.recipes import resolve

CONFIGS = {"SBS": "VeRi/sbs_R50-ibn.yml", "BoT": "VehicleID/bagtricks_R50-ibn.yml"}


class Theirs:
    def __init__(self, config: Path, fitting: list[Pixels], pretrained: bool) -> None:
        collections.Mapping = collections.abc.Mapping  # FastReID imports it from where Python 3.9 had it
        settings = importlib.import_module("fastreid.config").get_cfg()
        settings.merge_from_file(str(config))
        settings.merge_from_list(
            ["MODEL.DEVICE", "cpu", "MODEL.BACKBONE.PRETRAIN", False, "MODEL.HEADS.NUM_CLASSES", 9]
        )
        self.transform = importlib.import_module("fastreid.data.transforms").build_transforms(settings, False)
        torch.manual_seed(0)
        self.model = importlib.import_module("fastreid.modeling").build_model(settings).eval()
        norms = [module for module in self.model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
        with torch.no_grad():
            for norm in (module for module in self.model.modules() if hasattr(module, "running_var")):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.normal_(0, 0.1)
            if pretrained:  # to train from
                self._start_from_imagenet()
            for norm in norms:
                norm.train().momentum = 1.0
            self.model(self.prepare(fitting))
            self.model.eval()

    def _start_from_imagenet(self) -> None:
        own = self.model.backbone.state_dict()
        weights = timm.create_model("resnet50.tv_in1k", pretrained=True).state_dict()
        for name, tensor in own.items():
            source = weights.get(name.replace(".IN.", ".").replace(".BN.", "."))
            if source is not None and source.ndim:
                tensor.copy_(source[-len(tensor) :] if ".BN." in name else source[: len(tensor)])
            elif ".W.1." in name and name.endswith(("weight", "bias")):
                tensor *= 0.01

    def prepare(self, images: list[Pixels]) -> torch.Tensor:
        return torch.stack([self.transform(Image.fromarray(image[:, :, ::-1])) for image in images])

    def embed(self, images: list[Pixels]) -> np.ndarray:
        with torch.no_grad():
            return unit_rows(self.model(self.prepare(images)).numpy(), "FastReID")

    def imported(self, folder: Path) -> Path:
        torch.save({"model": self.model.state_dict()}, folder / "theirs.pth")
        import_fastreid(folder / "theirs.pth", folder / "ours.safetensors")
        return folder / "ours.safetensors"

    def session(self, batch: int) -> Any:
        """Traced at a fixed batch, as FastReID's exporter does it."""
        torch.onnx.export(
            self.model, (torch.zeros(batch, 3, 256, 256),), buffer := io.BytesIO(), dynamo=False
        )
        return OnnxFile(buffer.getvalue(), "FastReID's export").open(THREADS)


def time_boxes(theirs: Theirs, ours: Embedder, pool: list[Pixels], boxes: int) -> None:
    frames, session = scenes(pool, boxes, count=4), theirs.session(boxes)
    cut = [
        [frame[top:bottom, left:right] for left, top, right, bottom in corners] for frame, corners in frames
    ]
    name = session.get_inputs()[0].name
    candidates = {
        "our INT8": lambda n: ours.embed_boxes(*frames[n % 4]),
        "FastReID in ONNX Runtime": lambda n: session.run(None, {name: theirs.prepare(cut[n % 4]).numpy()}),
        "FastReID in PyTorch": lambda n: theirs.embed(cut[n % 4]),
    }
    compare(f"SBS R50-ibn, {boxes} boxes", candidates, *((9, 4) if boxes == 1 else (3, 2)))


def trained_int8(checkpoint: Path, data: Dataset, pool: list[Pixels], folder: Path) -> Embedder:
    """An untrained network magnifies rounding far more than a trained one, so this one is trained first."""
    recipe = resolve(recipe="modern", epochs=3, batch_vehicles=12, batch_images=2, average=0, lr=2e-4)[1]
    if not (trained := folder / RUN_MODEL).exists():
        few = replace(data, query=data.query[:8], gallery=data.gallery[:8])
        train(few, folder, checkpoint, recipe, overwrite=True)
    export(trained, folder / "m.onnx", precision="int8", crops=[sample.path for sample in data.train])
    ours = Embedder(folder / "m.onnx", "cpu", THREADS)
    cosines = (ours.embed(pool[:64]) * Embedder(trained, "cpu").embed(pool[:64])).sum(1)
    print(f"INT8 to FP32: mean cosine {cosines.mean():.4f}, worst {cosines.min():.4f}")
    return ours


def check_parity(checkout: Path, pool: list[Pixels], folder: Path) -> None:
    """With random weights, whose norms are fitted to the crops and then disturbed."""
    for name, config in CONFIGS.items():
        theirs = Theirs(checkout / "configs" / config, pool[-16:], pretrained=False)
        worst = (
            (Embedder(theirs.imported(folder), "cpu").embed(pool[:16]) * theirs.embed(pool[:16])).sum(1).min()
        )
        print(f"{name}: worst cosine to FastReID {worst:.7f}")
        if not worst >= 0.9999:
            raise SystemExit("the import differs from FastReID")


def run(options: Options) -> None:
    if not options.fastreid:
        return print("skipped: pass --fastreid")
    sys.path.append(str(options.fastreid))
    torch.set_num_threads(THREADS)
    data, pool = options.data, crops(options.data)
    check_parity(options.fastreid, pool, options.scratch)
    if not options.quick:
        theirs = Theirs(options.fastreid / "configs" / CONFIGS["SBS"], pool[-32:], pretrained=True)
        ours = trained_int8(theirs.imported(options.scratch), data, pool, options.runs / "fastreid")
        for boxes in 1, 16:
            time_boxes(theirs, ours, pool, boxes)
