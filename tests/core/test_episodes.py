import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.episodes import ClassPool, Episodes, target_episodes
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import TargetEpisodes
from tests.helpers import arrays, image_set


@given(
    sizes=st.lists(st.integers(1, 25), min_size=2, max_size=12),
    way=st.integers(2, 5),
    shot=st.integers(1, 5),
    seed=st.integers(0, 1000),
)
def test_an_episode_has_distinct_images_of_its_own_classes_and_as_many_queries_as_it_can(
    sizes, way, shot, seed
):
    sizes = np.array(sizes)
    assume((sizes > shot).sum() >= way)
    labels = np.random.RandomState(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    drawn = ClassPool(labels, np.arange(len(sizes)), shot + 1).draw(Stream(seed), range(8), way, shot, 15)
    assert len(drawn.classes) == 8
    for classes, support, query, n in zip(
        drawn.classes, drawn.support, drawn.query, drawn.counts[:, 0], strict=True
    ):
        assert len(set(classes)) == way
        assert n == min(15, sizes[classes].min() - shot) >= 1
        assert not set(support.ravel()) & set(query.ravel())
        images = np.hstack([support, query[:, :n]])
        assert len(set(images.ravel())) == images.size
        assert (labels[images] == classes[:, None]).all()


def test_draws_without_replacement_are_uniform_over_orderings():
    counts = Counter(map(tuple, Stream(1).distinct(range(12_000), (3,), 5).tolist()))
    assert set(counts) == set(itertools.permutations(range(5), 3))
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_classes_are_drawn_uniformly_whatever_their_size():
    labels = np.repeat(np.arange(4), [2, 5, 50, 500])
    drawn = ClassPool(labels, np.arange(4), 2).draw(Stream(2), range(4000), 2, 1, 15)
    assert chisquare(np.bincount(drawn.classes.ravel())).pvalue > 0.01


def test_streams_are_splitmix64():
    """Stored episodes pair with new ones only while these numbers stay. Worked out in plain integers."""

    def splitmix(seed, position):
        x = (seed + 0x9E3779B97F4A7C15 * position) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert splitmix(0, 1) == 0xE220A8397B1DCDAF  # the generator's published first output
    stream = Stream.named("test", 3)
    assert stream.bits([7], (3,)).tolist() == [[splitmix(splitmix(stream.seed, 7), n) for n in range(3)]]


@pytest.fixture
def target(tmp_path):
    return image_set(tmp_path, **arrays(classes=30, per_class=8))


def spec_of(target, **changes):
    return TargetEpisodes(
        **{"target": target.info.content, "seed": 0, "way": 3, "shot": 2, "count": 40} | changes
    )


def test_an_episode_depends_on_its_number_and_not_on_how_many_are_drawn(target):
    many = target_episodes(target, spec_of(target))
    few = target_episodes(target, spec_of(target, count=5))
    alone = target_episodes(target, spec_of(target), [33])
    assert (few.support == many.support[:5]).all() and (few.query == many.query[:5]).all()
    assert (alone.support == many.support[33]).all() and (alone.query == many.query[33]).all()


@pytest.mark.parametrize("seed", [0, 1])
def test_test_episodes_use_every_test_class_and_no_other(target, seed):
    drawn = target_episodes(target, spec_of(target, seed=seed))
    used = set(target.labels[drawn.support].ravel()) | set(target.labels[drawn.query].ravel())
    assert used == set(class_split(target.info, seed).test)


def test_accuracy_counts_real_queries_only():
    unused = np.zeros((2, 2, 3), dtype=int)
    episodes = Episodes(unused[..., 0], unused, unused, counts=np.array([[3, 3], [1, 1]]))
    predicted = np.array([[[0, 0, 1], [1, 0, 0]], [[0, 0, 0], [0, 1, 1]]])
    assert episodes.accuracy(predicted).tolist() == [3 / 6, 1 / 2]


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 15), st.sampled_from([0.05, 0.5, 2.0, 100.0]))
def test_imbalanced_episodes_have_distinct_images_of_their_classes_and_never_too_many(
    seed, way, queries, imbalance
):
    labels = np.repeat(np.arange(8), np.random.RandomState(seed).randint(3, 40, 8))
    pool = ClassPool(labels, np.arange(8), 3)
    drawn = pool.draw(Stream(seed), range(10), way, 2, queries, imbalance)
    assert ((drawn.counts.sum(1) > 0) & (drawn.counts.sum(1) <= way * queries)).all()
    assert (drawn.real.sum(2) == drawn.counts).all() and (
        labels[drawn.query] == drawn.classes[..., None]
    ).all()
    for support, query, real in zip(drawn.support, drawn.query, drawn.real, strict=True):
        assert len({*support.ravel(), *query[real]}) == support.size + real.sum()
    assert (pool.draw(Stream(seed), [7], way, 2, queries, imbalance).query == drawn.query[7]).all()


def test_imbalanced_shares_have_the_variance_of_a_dirichlet_and_keep_the_total():
    drawn = ClassPool(np.repeat(np.arange(5), 100), np.arange(5), 2).draw(
        Stream(0), range(4000), 5, 1, 15, 2.0
    )
    assert set(drawn.counts.sum(1)) == {75}
    assert (drawn.counts / 75).var(0) == pytest.approx([0.2 * 0.8 / 11] * 5, rel=0.1)
