import math

import pytest
import torch
from torch.nn.functional import normalize

from vreid_infer.train import losses

LABELS = torch.tensor([0, 0, 1, 1])


def test_triplet_takes_the_hardest_pairs():
    points = torch.tensor([[0.0], [1.0], [1.5], [4.0]])
    hinges = [0, 1 - 0.5 + 0.3, 2.5 - 0.5 + 0.3, 0]
    assert losses.batch_hard_triplet(points, LABELS).item() == pytest.approx(sum(hinges) / 4)


def test_equal_vectors_have_finite_gradients():
    vectors = torch.ones(4, 4, requires_grad=True)
    units = normalize(vectors)
    (
        losses.batch_hard_triplet(units, LABELS)
        + losses.arcface_logits(units, torch.ones(2, 4), LABELS).sum()
    ).backward()
    assert vectors.grad.isfinite().all()


def test_arcface_adds_its_margin_to_the_true_angle():
    logits = losses.arcface_logits(
        torch.tensor([[math.cos(0.5), math.sin(0.5)]]), 3 * torch.eye(2), LABELS[:1]
    )
    assert logits[0].tolist() == pytest.approx([10 * math.cos(0.8), 10 * math.sin(0.5)])


def test_contrastive_rewards_the_right_partner():
    assert losses.contrastive(torch.eye(2)[LABELS], LABELS) < 1e-4
    assert losses.contrastive(torch.eye(4), LABELS).item() == pytest.approx(math.log(3))


def test_distillation_compares_rankings_not_coordinates():
    teacher = normalize(torch.randn(6, 4))
    assert losses.distillation(torch.cat([teacher.flip(1), torch.zeros(6, 3)], 1), teacher).abs() < 1e-5
    assert losses.distillation(teacher.roll(1, 0), teacher) > 1
