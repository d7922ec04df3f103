"""Studies on Gaussian classes, each with fresh images. A rate is from 1,000, and good to a point."""

import numpy as np
import pytest

from fsl_tui.core.episodes import ClassPool
from fsl_tui.core.new_images import Marks, image_ci95
from fsl_tui.core.randomness import Stream
from fsl_tui.core.statistics import across_seeds, mean_interval

STUDIES, WAY, QUERIES, FEATURES = 1000, 5, 15, 6


def right(points, episodes):
    """Return 1 for each query whose nearest mean is its own class's."""
    means, queries = points[episodes.support].mean(2), points[episodes.query]
    scores = queries @ means.transpose(0, 2, 1)[:, None] - (means**2).sum(-1)[:, None, None] / 2
    return (scores.argmax(-1) == np.arange(WAY)[:, None])[episodes.real].reshape(len(episodes), -1) * 1.0


def coverage(classes, per_class, episodes, seeds=1, test_classes=None, shot=5):
    """Return how often the truth is in the usual interval and in the full one: (interval, figure).

    The figures are an accuracy, and its gain over a classifier that lacks two of the features.
    """
    random, labels = np.random.default_rng(0), np.repeat(np.arange(classes), per_class)
    centres, found = random.normal(0, 0.8, (classes, FEATURES)), []
    for study in range(STUDIES):
        points, draws = centres[labels] + random.normal(size=(len(labels), FEATURES)), []
        for seed in range(seeds):
            pool = ClassPool(labels, np.sort(random.permutation(classes)[:test_classes]), shot + 1)
            draws.append(pool.draw(Stream.named(study, seed), np.arange(episodes), WAY, shot, QUERIES))
        accuracies = [right(points, draw) for draw in draws]
        gains = [whole - right(points[:, 2:], draw) for whole, draw in zip(accuracies, draws, strict=True)]
        for figure in (accuracies, gains):
            usual = across_seeds([mean_interval(values.mean(1)) for values in figure])
            marks = [[Marks(draw, values.ravel())] for draw, values in zip(draws, figure, strict=True)]
            found.append((usual.mean, usual.ci95, np.hypot(usual.ci95, image_ci95(marks, labels))))
    means, *widths = np.reshape(found, (STUDIES, 2, 3)).transpose(2, 0, 1)
    return (abs(means - means.mean(0)) <= widths).mean(1)


@pytest.mark.parametrize(
    ("classes", "per_class", "episodes"),
    [(5, 20, 100), (5, 100, 100), pytest.param(40, 20, 300, marks=pytest.mark.slow)],
)
def test_the_interval_covers_new_images_as_the_usual_one_doesnt(classes, per_class, episodes):
    usual, full = coverage(classes, per_class, episodes)
    assert usual.max() < 0.9 and 0.93 <= full.min() <= full.max() <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("classes", [5, 25])
def test_seeds_add_only_what_their_spread_lacks(classes):
    """With five classes, all seeds have the same images. With 25, each has a fifth of them."""
    _, full = coverage(classes, 40, episodes=40, seeds=3, test_classes=5)
    assert 0.93 <= full.min() <= full.max() <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize(("shot", "per_class"), [(5, 6), (5, 7), (3, 4), (1, 2), (1, 3)])
def test_it_isnt_too_narrow_for_classes_with_hardly_more_images_than_the_shot(shot, per_class):
    _, full = coverage(20, per_class, episodes=200, shot=shot)
    assert full.min() >= 0.93
