import itertools

import pytest
import torch

from tests.helpers import awaken, drawn_batch, tiny_network
from vreid_infer.train.models.attention import AttentionUnit, StripeAttention
from vreid_infer.train.models.checkpoint import create_network, load_checkpoint, save_checkpoint
from vreid_infer.train.recipes import resolve


def test_the_default_is_the_papers():
    network = create_network(resolve()[0]).eval()
    vectors, views = network.analyse(drawn_batch(network, 1))
    assert vectors.shape == (1, 512) and network.info.retinex
    shapes = {name: tuple(view.shape[1:]) for name, view in views.items()}
    assert (shapes["shallow attention"], shapes["descriptors"]) == ((1, 96, 96), (512, 48, 48))
    assert shapes["last"] == (2048, 12, 12)


@pytest.mark.parametrize(("shallow", "deep", "stripes"), list(itertools.product([False, True], repeat=3)))
def test_every_part_can_be_switched_off_and_learns_when_on(shallow, deep, stripes):
    network = awaken(tiny_network(shallow_attention=shallow, deep_attention=deep, stripes=stripes))
    assert [bool(part) for part in (network.shallow, network.deep, network.stripes)] == [
        shallow,
        deep,
        stripes,
    ]
    network(drawn_batch(network))[:, 0].sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_the_baseline_is_plain():
    design, recipe = resolve("baseline")
    assert not any(
        [
            design.shallow_attention,
            design.deep_attention,
            design.stripes,
            design.retinex,
            recipe.triplet_weight,
        ]
    )


def test_an_attention_unit_starts_as_the_identity_and_follows_its_equations():
    unit, maps = AttentionUnit(16), torch.rand(2, 16, 9, 7)
    torch.testing.assert_close(unit(maps)[0], maps)
    for parameter in unit.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    weights = 16 * unit.channel(maps).mean((2, 3), keepdim=True).softmax(1)
    attended = (maps + maps * weights) / 2
    gate = 2 * unit.spatial(torch.stack([attended.mean(1), attended.max(1).values], 1)).sigmoid()
    torch.testing.assert_close(unit(maps)[0], attended * gate)


def test_stripes_follow_equations_8_and_9():
    branch, maps = StripeAttention(32).eval(), torch.randn(1, 32, 6, 5)
    branch.gamma.data.fill_(0.7)
    expected = []
    for stripe in branch.reduce(maps)[0].chunk(3, 1):
        a = stripe.flatten(1)
        expected.append((0.7 * (a @ a.T).softmax(1) @ a + a).mean(1))
    torch.testing.assert_close(branch(maps)[0], torch.cat(expected))


@pytest.mark.parametrize("model", ["sdlau", "lfasm"])
@pytest.mark.parametrize(("size", "stride", "side"), [(32, 2, 1), (75, 1, 5)])
def test_other_sizes_survive_a_checkpoint(tmp_path, model, size, stride, side):
    network = awaken(tiny_network(model, stages=4, size=size, last_stride=stride, pooling="gem", dim=64))
    pixels = drawn_batch(network)
    assert network.analyse(pixels)[1]["last"].shape[2:] == (side, side)
    info = save_checkpoint(network, tmp_path / "m.safetensors")
    loaded = load_checkpoint(tmp_path / "m.safetensors")
    assert loaded.info == info and torch.equal(loaded(pixels), network(pixels))
    next(network.parameters()).data[0] = 0
    assert save_checkpoint(network, tmp_path / "n.safetensors").fingerprint != info.fingerprint
