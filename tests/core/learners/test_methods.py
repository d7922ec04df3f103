"""Each method on a case small enough to work out by hand."""

from math import exp, log

import pytest
import torch
from pytest import approx

from fsl_tui.core.learners.learner import build
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Network
from fsl_tui.core.specs.parts import PartKind, built_in


def network(arch, **fields):
    return build(Network(**{"arch": arch, "seed": 0} | fields), torch.device("cpu")).eval()


def test_prototypical_scores_are_negative_squared_distances_to_class_means():
    support = torch.tensor([[[[0.0, 0], [2, 0]], [[4, 4], [4, 2]]]])  # means (1, 0) and (4, 3)
    model = network(Arch.PROTO).method
    scores = model.scores(support, torch.tensor([[[2.0, 2]]]))[0]
    assert scores.tolist() == [[-5, -5]]
    assert model.loss(scores, torch.tensor([0])).item() == approx(log(2))
    assert model.scores(support, torch.tensor([[[1.0, 1]]])).tolist() == [[[-1, -13]]]


def test_matching_sums_the_attention_on_each_classs_images():
    support = torch.tensor([[[[2.0, 0], [0, 5]], [[3, 4], [4, 3]]]])  # cosines 1, 0 and 0.6, 0.8
    first, second = exp(10) + exp(0), exp(6) + exp(8)
    model = network(Arch.MATCHING).method
    scores = model.scores(support, torch.tensor([[[7.0, 0]]]))[0]
    assert scores.exp().tolist() == [approx([first / (first + second), second / (first + second)], rel=1e-5)]
    assert model.loss(scores, torch.tensor([1])).item() == approx(-log(second / (first + second)), rel=1e-5)


@torch.no_grad()
def test_relation_joins_the_summed_class_map_to_the_querys():
    """Weights chosen so that the relation is sigmoid(relu(class - 2 * query) - 1) on the first channel."""
    model = network(Arch.RELATION).method
    for layer in (model.join.conv, model.refine.conv, model.judge[0], model.judge[2]):
        for parameter in layer.parameters():
            parameter.zero_()
    model.join.conv.weight[0, 0, 1, 1], model.join.conv.weight[0, 64, 1, 1] = 1, -2
    model.refine.conv.weight[0, 0, 1, 1] = model.judge[0].weight[0, 0] = model.judge[2].weight[0, 0] = 1
    model.judge[2].bias[0] = -1
    flat = torch.ones(8, 8, 64)
    support = torch.tensor([[[2.0, 3], [0.5, 0.5]]])[..., None, None, None] * flat  # sums 5 and 1
    scores = model.scores(support, flat[None, None])[0]
    assert scores.tolist() == [approx([2, -1], abs=1e-3)]
    expected = ((1 / (1 + exp(-2)) - 1) ** 2 + (1 / (1 + exp(1))) ** 2) / 2
    assert model.loss(scores, torch.tensor([0])).item() == approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("arch", "shape"), [(Arch.PROTO, (2, 2, 64)), (Arch.MATCHING, (2, 2, 64)), (Arch.RELATION, (8, 8, 64))]
)
def test_feature_shapes_at_40_pixels(arch, shape):
    assert network(arch).embed(torch.zeros(1, 40, 40, 3)).shape == (1, *shape)


@pytest.mark.parametrize("arch", Arch)
def test_every_allowed_image_size_gives_scores(arch):
    smallest = built_in(PartKind.METHOD)[arch].smallest_image
    for size in (smallest, smallest + 1, 28, 41, 84):
        model = network(arch, image_size=size)
        features = model.embed(torch.rand(3, size, size, 3))
        assert features.shape[1:] == model.shape
        assert model.method.scores(features[:2].unflatten(0, (1, 2, 1)), features[None, 2:]).shape == (
            1,
            1,
            2,
        )


def test_the_seed_alone_decides_the_initial_weights():
    before = torch.get_rng_state()
    first, again, other = (next(network(Arch.PROTO, seed=seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(before, torch.get_rng_state())
