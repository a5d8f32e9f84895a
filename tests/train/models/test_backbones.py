import pytest
import torch

from tests.helpers import awaken, cosines, drawn_batch, tiny_network
from vreid_infer import Embedder, read_dataset
from vreid_infer.export.convert import export
from vreid_infer.train.loop import train
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.recipes import resolve

BACKBONES = (
    "test_vit",
    "deit_tiny_distilled_patch16_224",
    "test_convnext",
    "test_efficientnet",
    "swin_tiny_patch4_window7_224",
)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_each_family_learns_and_is_stored(backbone, tmp_path):
    network = awaken(tiny_network(backbone=backbone, stages=4, size=96))
    pixels = drawn_batch(network, 3)
    network(pixels)[:, 0].sum().backward()
    assert next(weight for weight in network.backbone.parameters() if weight.ndim == 4).grad.any()
    save_checkpoint(network, tmp_path / "m.safetensors")
    assert torch.equal(load_checkpoint(tmp_path / "m.safetensors")(pixels), network(pixels))


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext"])
def test_other_families_export(backbone, crops, tmp_path):
    save_checkpoint(awaken(tiny_network(backbone=backbone, stages=4, size=96)), tmp_path / "m.safetensors")
    export(tmp_path / "m.safetensors", tmp_path / "m.onnx")
    vectors = (Embedder(tmp_path / name, "cpu").embed(crops) for name in ("m.safetensors", "m.onnx"))
    assert cosines(*vectors).min() > 0.9999


@pytest.mark.parametrize("backbone", ["resnet10t", "test_vit"])
@pytest.mark.parametrize("share", [0.5, 1])
def test_what_is_frozen_stays_as_it_was(backbone, share, vehicles, tmp_path):
    changes = dict(backbone=backbone, size=64, freeze=share, pretrained=False, max_steps=2, average=0)
    design, recipe = resolve(recipe="small", **changes)
    save_checkpoint(before := create_network(design), tmp_path / "start.safetensors")
    train(read_dataset(vehicles), tmp_path / "run", tmp_path / "start.safetensors", recipe, device="cpu")
    after = load_checkpoint(tmp_path / "run")
    pairs = zip(before.backbone.state_dict().values(), after.backbone.state_dict().values(), strict=True)
    same = [torch.equal(*pair) for pair in pairs]
    assert all(same[: len(same) // 3]) and all(same) == (share == 1)
    assert not torch.equal(before.fusion, after.fusion)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(backbone="hf-hub:someone/model"), "expected siglip2 or a timm model"),
        (dict(backbone="resnet5o"), "expected siglip2 or a timm model"),
        (dict(backbone="test_vit", model="lfasm"), "Use --model sdlau"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        tiny_network(**changes)
