from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from fsl_tui.core.classifier.estimate import NEVER, assign_folds, estimate_accuracy, hold_out
from fsl_tui.core.classifier.features import FeatureSet
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.statistics import clopper_pearson
from tests.core.classifier.toy import GOOD, NOISE, toy


def estimate(support, clusters=None):
    return estimate_accuracy(hold_out(support, support.bursts if clusters is None else clusters))


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 14)), min_size=2, max_size=40))
def test_a_fold_takes_whole_clusters_and_leaves_every_class(images):
    labels, clusters = (own.unique(return_inverse=True)[1] for own in torch.tensor(images).T)
    fold = assign_folds(labels, clusters)
    assert all(len(fold[clusters == cluster].unique()) == 1 for cluster in clusters.unique())
    assert all(labels[fold != n].unique().equal(labels.unique()) for n in fold[fold != NEVER].unique())


@given(st.lists(st.integers(1, 12), min_size=2, max_size=6))
def test_without_clusters_every_image_that_has_company_is_held_out(sizes):
    support = toy(sizes)
    assert (assign_folds(support.labels, support.bursts) != NEVER).sum() == sum(
        size for size in sizes if size > 1
    )


def test_a_held_out_image_reaches_neither_centres_nor_weights_nor_regression(monkeypatch):
    support, heads = toy([3, 3, 3]), []
    monkeypatch.setattr(
        "fsl_tui.core.classifier.estimate.fit_head",
        lambda *given: heads.append(fit_head(*given)) or heads[-1],
    )
    hold_out(support, support.bursts)
    support.features[GOOD][0] *= -1
    hold_out(support, support.bursts)
    same = [
        a.terms[GOOD].matrix.equal(b.terms[GOOD].matrix)
        for a, b in zip(heads[:6:2], heads[6::2], strict=True)
    ]
    assert same == [True, False, False]


@pytest.mark.slow
def test_the_estimate_is_at_chance_on_noise_however_many_members_there_are_to_choose_from():
    found = []
    for seed in range(12):
        features = {FeatureSet(str(n), ""): toy([5] * 4, 100 * seed + n).features[NOISE] for n in range(12)}
        found.append(estimate(replace(toy([5] * 4), features=features)))
    assert np.mean([own.accuracy.mean for own, _ in found]) == pytest.approx(0.25, abs=0.08)
    assert not any(suspects or own.judges_labels for own, suspects in found)


@pytest.mark.slow
def test_the_interval_holds_the_accuracy_on_new_images():
    asked, inside = toy([200] * 4, 1000, spread=2), []
    for seed in range(30):
        support = toy([4] * 4, seed, spread=2)
        truth = (fit_head(support).scores(asked.features).argmax(1) == asked.labels).float().mean()
        found = estimate(support)[0].accuracy
        inside.append(found.low <= truth <= found.high)
        assert found.high - found.low < 0.7
    assert np.mean(inside) >= 0.9


def test_a_swapped_label_is_named_and_true_ones_arent():
    support = toy([6] * 4)
    assert estimate(support)[1] == []
    support.labels[2] = 3
    assert [(s.number, s.likelier) for s in estimate(support)[1]] == [(2, 0)]


def test_classes_that_look_alike_are_named_and_more_of_them_promise_little():
    support = toy([40] * 4, spread=0.3)
    support.features[GOOD][120:] = toy([40] * 2, seed=1, spread=0.3).features[GOOD][40:]
    found, _ = estimate(support)
    (pair,) = found.confusions
    assert (
        pair.classes == (1, 3)
        and pair.images == 80
        and pair.mistakes == round(160 * (1 - found.accuracy.mean))
    )
    few, _ = estimate(toy([4] * 8, spread=2))
    assert found.doubled - found.accuracy.mean < 0.04 < 0.08 < few.doubled - few.accuracy.mean


@pytest.mark.parametrize("right", [0, 7, 25])
def test_the_interval_is_clopper_and_pearsons(right):
    assert clopper_pearson(right / 25, 25) == pytest.approx(tuple(binomtest(right, 25).proportion_ci()))
