"""Each descriptor on a case worked out by hand."""

from math import exp, hypot, log, pi, sqrt

import numpy as np
import pytest
import torch
from prdc import compute_prdc
from pytest import approx

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.learners.learner import build
from fsl_tui.core.selection import describe
from fsl_tui.core.selection.describe import (
    Autoencoder,
    by_class,
    log_likelihood,
    near_far_ratio,
    neighbourhoods,
    overlap,
    summarise_distances,
)
from fsl_tui.core.selection.probe import held_out_distances, probe, with_views_of_lone_images
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.jobs import Network

RED_AND_BLACK = torch.tensor([[1.0, 0, 0], [0, 0, 0]]).expand(1, 2, 2, 3)


def test_brightness():
    assert describe.brightness(RED_AND_BLACK) == approx(sqrt(0.299) / 2)
    assert describe.brightness(torch.full((1, 2, 2, 1), 0.5)) == approx(0.5)


def test_colourfulness():
    # Red-green is 1 or 0 and yellow-blue 0.5 or 0: means and deviations are both (0.5, 0.25).
    assert describe.colourfulness(RED_AND_BLACK) == approx(1.3 * hypot(0.5, 0.25))
    assert describe.colourfulness(torch.rand(2, 4, 4, 1)) == 0


def test_sharpness():
    steps = torch.arange(5.0)
    slope = (0.03 * steps + 0.04 * steps[:, None])[None, ..., None]  # Sobel gives 8 times the gradient
    assert describe.sharpness(slope) == approx(8 * 0.05)


def test_counts_and_their_differences():
    def counts(names, images):
        info = DatasetInfo(
            content="", n_images=images, image_size=4, class_names=names, class_sizes=(), test_classes=None
        )
        return describe.statistics(torch.zeros(1, 4, 4, 1), info)

    found = describe.differences(counts(("a", "b"), 100), counts(("a", "b", "c", "d", "e"), 25))
    assert (found["classes"], found["images"], found["images_per_class"], found["brightness"]) == (
        3,
        75,
        45,
        0,
    )
    assert counts((), 9)["classes"] == 9


def test_neighbourhoods_on_a_line():
    """Balls reach the nearest neighbour: the target's are [-2, 2], [0, 4] and [2, 18]."""
    target, source = np.array([[0.0], [2], [10]]), np.array([[-2.0], [1], [19], [30]])
    assert neighbourhoods(source, target, neighbours=1) == {
        "precision": 2 / 4,  # -2 is on a boundary
        "recall": 1.0,  # the source's are [-5, 1], [-2, 4], [8, 30] and [19, 41]
        "density": (1 + 2) / 4,
        "coverage": 2 / 3,
        "authenticity": 2 / 4,
    }


@pytest.mark.parametrize("shift", [0, 0.5, 2])
def test_neighbourhoods_agree_with_prdc(shift):
    random = np.random.RandomState(0)
    target, source = random.normal(size=(25, 4)), random.normal(shift, 1.3, size=(200, 4))
    ours = neighbourhoods(source, target)
    del ours["authenticity"]
    assert ours == approx(compute_prdc(real_features=target, fake_features=source, nearest_k=5))


def test_giqa_is_the_raw_log_likelihood():
    # One component on -1 and 1 has the variance 1, and 3 more from the floor.
    assert log_likelihood(np.array([[-1.0], [1]]), np.array([[2.0]]), floor=3, components=1) == approx(
        -log(2 * pi * 4) / 2 - 4 / (2 * 4)
    )


@pytest.mark.slow
def test_giqa_falls_as_the_source_moves_away():
    random = np.random.RandomState(0)
    target, source = random.normal(size=(25, 30)), random.normal(size=(200, 30))
    for name in ("giqa_qs", "giqa_ds"):
        values = [overlap(source + shift, target)[name] for shift in (0, 1, 10, 100)]
        assert values == sorted(values, reverse=True)


@pytest.mark.parametrize("target", [np.ones((25, 9)), np.eye(9)[:2]], ids=["all alike", "two points"])
def test_a_degenerate_target_gives_finite_overlap(target):
    assert np.isfinite(list(overlap(np.random.RandomState(0).normal(size=(50, 9)), target).values())).all()


def test_compactness():
    distances = torch.tensor([[1.0, 4, 2, 8, 5], [6, 3, 3, 9, 3]])
    assert summarise_distances(distances, torch.tensor([0, 3])) == approx(
        {"near_far_ratio": (7 / 13 + 9 / 15) / 2, "min_distance": 2, "source_accuracy": 0.5}
    )
    assert near_far_ratio(torch.full((1, 5), 2.0)).item() == 1


@pytest.mark.parametrize("arch", Arch)
def test_every_networks_scores_become_distances(arch):
    model = build(Network(arch=arch, seed=0), torch.device("cpu")).eval()
    features = model.embed(torch.rand(9, 40, 40, 3, generator=torch.Generator().manual_seed(0)))
    scores = model.method.scores(features[:6].unflatten(0, (1, 3, 2)), features[None, 6:])
    distances = model.method.dissimilarities(scores)
    assert (distances >= 0).all()
    assert torch.equal(distances.gather(-1, scores.argmax(-1, keepdim=True))[..., 0], distances.amin(-1))


def test_reconstruction_error_is_the_mean_square_and_is_lowest_on_what_was_learnt():
    autoencoder = Autoencoder(seed=0)
    dark, light = torch.full((2, 40, 40, 1), 0.1), torch.full((2, 40, 40, 3), 0.9)
    autoencoder.fit(dark, steps=25)
    assert autoencoder.error(dark) < 0.1 * autoencoder.error(light)
    for parameter in autoencoder.parameters():
        parameter.data.zero_()  # the sigmoid now draws 0.5 everywhere
    assert autoencoder.error(dark).item() == approx(0.4**2)


def test_the_probe_leaves_each_image_out_of_its_own_prototype():
    features, labels = torch.tensor([[0.0], [2], [3], [7]]), torch.tensor([0, 0, 1, 1])  # means 1 and 5
    assert held_out_distances(features, labels).tolist() == [[2, 5], [2, 3], [2, 4], [6, 4]]
    margins = [3 / 3.5, 1 / 2.5, -2 / 3, 2 / 5]
    assert probe(features, labels) == approx(sum(1 / (1 + exp(-10 * m)) for m in margins) / 4)
    assert probe(torch.zeros(4, 3), labels) == 0.5


def test_a_lone_image_is_joined_by_views_of_itself():
    images, labels = with_views_of_lone_images(torch.rand(3, 40, 40, 1), torch.tensor([0, 0, 1]))
    assert len(images) == 7 and labels.tolist() == [0, 0, 1, 1, 1, 1, 1]


def test_a_small_class_repeats_its_images_to_fill_a_support_set():
    assert by_class(np.array([0, 1, 0, 1, 0, 2])).tolist() == [[0, 2, 4], [1, 3, 1], [5, 5, 5]]
