import itertools

import cv2
import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import awaken, drawn_batch, tiny_network
from vreid_infer.train.match import SiameseMatch
from vreid_infer.train.models.checkpoint import create_network
from vreid_infer.train.models.perspective import PerspectiveTransformer, warp
from vreid_infer.train.recipes import resolve

DISTORTION = torch.tensor([[[0.9, 0.12, 0.08], [-0.1, 0.95, -0.05], [0.15, -0.1, 1.0]]])


def test_full_size_is_near_the_papers_table():
    network = create_network(resolve("lfasm", size=234)[0]).eval()
    with FlopCounterMode(display=False) as counter:
        network(drawn_batch(network, 1))
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(51.69e6, rel=0.15)
    assert counter.get_total_flops() / 2 == pytest.approx(19.46e9 / 2, rel=0.15)  # the table counts a pair


@pytest.mark.parametrize(("ptn", "local", "ctl"), list(itertools.product([False, True], repeat=3)))
def test_every_part_can_be_switched_off_and_learns_when_on(ptn, local, ctl):
    network = awaken(tiny_network("lfasm", ptn=ptn, local_features=local, ctl=ctl))
    assert [bool(part) for part in (network.ptn, network.local, network.ctl)] == [ptn, local, ctl]
    network(drawn_batch(network))[:, 0].sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def test_the_added_parts_start_as_the_identity():
    full, plain = (
        tiny_network("lfasm").eval(),
        tiny_network("lfasm", ptn=False, local_features=False, ctl=False).eval(),
    )
    plain.load_state_dict(full.state_dict(), strict=False)
    pixels = drawn_batch(full)
    assert torch.equal(full.analyse(pixels)[1]["homography"], torch.eye(3).expand(6, 3, 3))
    torch.testing.assert_close(full(pixels), plain(pixels))


def test_the_mask_is_positive_and_normalised():
    network = awaken(tiny_network("lfasm"))
    mask = network.analyse(drawn_batch(network))[1]["local mask"]
    assert mask.min() > 0 and mask.std() > 0.01
    torch.testing.assert_close(mask.square().mean((1, 2, 3)), torch.ones(6))


@pytest.mark.parametrize("seed", range(5))
def test_the_warp_agrees_with_opencv(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(30, 70, 2).tolist()
    image = cv2.GaussianBlur(rng.random((height, width, 3), np.float32), (0, 0), 1.5)
    homography = np.eye(3) + rng.uniform(-0.25, 0.25, (3, 3))
    to_unit = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
    in_pixels = np.linalg.inv(to_unit) @ homography @ to_unit
    expected = cv2.warpPerspective(
        image,
        in_pixels,
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    found = warp(torch.from_numpy(image).permute(2, 0, 1)[None], torch.from_numpy(homography)[None])
    error = np.abs(found[0].permute(1, 2, 0).numpy() - expected)
    assert error.max() < 0.02 and error.mean() < 1e-3  # OpenCV 4 rounds coordinates to 1/32 pixel


def test_the_transformer_learns_to_undo_a_distortion():
    straight = torch.nn.functional.interpolate(torch.rand(1, 3, 5, 5), (32, 32), mode="bicubic")
    bent = warp(straight, DISTORTION)
    transformer = PerspectiveTransformer(3)
    optimiser = torch.optim.Adam(transformer.parameters(), 3e-3)
    for _ in range(200):
        rectified, homography = transformer(bent, bent)
        optimiser.zero_grad()
        (rectified - straight)[..., 7:-7, 7:-7].square().mean().backward()
        optimiser.step()
    undone = DISTORTION[0] @ homography[0]
    torch.testing.assert_close(undone / undone[2, 2], torch.eye(3), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "matrix",
    [
        torch.zeros(3, 3),
        torch.ones(3, 3),
        torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, 0]]),
        1e20 * torch.eye(3).flip(0),
    ],
)
def test_a_degenerate_matrix_stays_finite(matrix):
    maps, homography = torch.rand(1, 2, 9, 9, requires_grad=True), matrix[None].clone().requires_grad_()
    warped = warp(maps, homography)
    warped.sum().backward()
    assert all(tensor.isfinite().all() for tensor in (warped, maps.grad, homography.grad))


def test_the_match_loss_reaches_the_local_net():
    network = awaken(tiny_network("lfasm"))
    vectors, views = network.analyse(drawn_batch(network))
    SiameseMatch(network.channels[-1])(views["last"], vectors, torch.tensor([0, 0, 1, 1, 2, 2])).backward()
    assert all(parameter.grad.any() for parameter in network.local.parameters())


def test_the_match_depends_on_both_images_and_on_no_other():
    maps = torch.randn(3, 16, 3, 3, requires_grad=True)
    SiameseMatch(16).eval().logits(maps, torch.tensor([0]), torch.tensor([2])).backward()
    assert maps.grad.flatten(1).any(1).tolist() == [True, False, True]


def test_the_match_is_given_real_pairs():
    match, labels, seen = SiameseMatch(16), torch.tensor([0, 0, 0, 1, 1, 1]), []
    match.logits = lambda maps, first, second: seen.extend([first, second]) or torch.zeros(12)
    match(None, torch.randn(6, 8), labels)
    first, second = seen
    assert (first != second).all() and (labels[first] == labels[second]).tolist() == [True] * 6 + [False] * 6
