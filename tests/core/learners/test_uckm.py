import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fsl_tui.core.feedback import Monitor
from fsl_tui.core.learners.uckm import assign, constrained_kmeans
from fsl_tui.core.randomness import Stream

SHAPES = {
    "even": lambda random, n: random.normal(size=(n, 3)),
    "skewed": lambda random, n: random.lognormal(0, 3, size=(n, 3)),
    "duplicates": lambda random, n: random.normal(size=(3, 3))[random.choice(3, n, p=[0.9, 0.07, 0.03])],
    "all alike": lambda random, n: np.ones((n, 3)),
}


def least_cost(distances, min_size):
    """Each centre has `min_size` seats that must be taken. Any other seat is at a point's nearest centre."""
    spare = len(distances) - distances.shape[1] * min_size
    seats = np.hstack(
        [distances.repeat(min_size, axis=1), distances.min(1, keepdims=True).repeat(spare, axis=1)]
    )
    return seats[linear_sum_assignment(seats)].sum()


@given(
    shape=st.sampled_from(list(SHAPES)),
    clusters=st.integers(2, 12),
    min_size=st.integers(1, 6),
    spare=st.integers(0, 30),
    seed=st.integers(0, 1000),
)
def test_the_assignment_is_as_cheap_as_an_exact_one(shape, clusters, min_size, spare, seed):
    random = np.random.RandomState(seed)
    points, centres = SHAPES[shape](random, clusters * min_size + spare), random.normal(size=(clusters, 3))
    labels, distances = assign(points, centres, min_size), cdist(points, centres, "sqeuclidean")
    assert np.bincount(labels, minlength=clusters).min() >= min_size
    assert distances[range(len(points)), labels].sum() == pytest.approx(least_cost(distances, min_size))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("points", [240, 600])
def test_every_cluster_reaches_its_size(shape, points):
    labels = constrained_kmeans(
        SHAPES[shape](np.random.RandomState(0), points), 40, 6, 10, Stream(0), Monitor()
    )
    sizes = np.bincount(labels)
    assert len(sizes) == 40 and sizes.min() >= 6


def test_separate_groups_are_found():
    truth = np.repeat(np.arange(3), 20)
    points = 10 * np.eye(3)[truth] + np.random.RandomState(0).normal(size=(60, 3))
    labels = constrained_kmeans(points, 3, 20, 10, Stream(0), Monitor())
    assert len(set(zip(truth, labels, strict=True))) == 3


def test_too_few_points_are_refused():
    with pytest.raises(ValueError, match="can't fill"):
        assign(np.zeros((5, 2)), np.zeros((2, 2)), 3)
