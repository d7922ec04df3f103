"""Simulated studies with a known truth. Each rate is from 2,000 of them, so it is good to about a point."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from fsl_tui.core import statistics
from fsl_tui.core.statistics import Estimate

STUDIES, EPISODES, EPISODE_SD = 2000, 100, 8.0


def seed_estimates(random, truth, shape, seed_sd, shared_sd=0.0, episodes=EPISODES):
    """Of shape (studies, targets, seeds). The mean and SD of normal episodes are drawn directly."""
    means = truth + random.normal(0, seed_sd, shape) + random.normal(0, EPISODE_SD / episodes**0.5, shape)
    means += random.normal(0, shared_sd, (shape[0], 1, shape[2]))  # a lucky training lifts every target
    errors = EPISODE_SD * np.sqrt(random.chisquare(episodes - 1, shape) / (episodes - 1) / episodes)
    widths = errors * scipy_stats.t.ppf(0.975, episodes - 1)
    return [
        [
            {seed: Estimate(*pair, episodes) for seed, pair in enumerate(zip(*target, strict=True))}
            for target in zip(*study, strict=True)
        ]
        for study in zip(means.tolist(), widths.tolist(), strict=True)
    ]


def covered(estimates, truth):
    return np.mean([abs(own.mean - truth) <= own.ci95 for own in estimates])


@pytest.mark.parametrize(("seeds", "seed_sd"), [(1, 0), (2, 3), (3, 3), (5, 1.5), (10, 1.5)])
def test_an_interval_covers_the_truth(seeds, seed_sd):
    studies = seed_estimates(np.random.default_rng(seeds), 70, (STUDIES, 1, seeds), seed_sd)
    found = [statistics.across_seeds(list(target.values())) for (target,) in studies]
    assert 0.93 <= covered(found, 70) <= 0.97
    if seeds > 1:  # as an interval over episodes alone doesn't
        assert np.mean([abs(own.mean - 70) <= own.episode_ci95 for own in found]) < 0.7


def test_where_seeds_change_nothing_an_interval_errs_on_the_wide_side():
    studies = seed_estimates(np.random.default_rng(0), 70, (STUDIES, 1, 3), seed_sd=0)
    assert (
        0.95 < covered([statistics.across_seeds(list(target.values())) for (target,) in studies], 70) < 0.995
    )


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "seed_sd", "shared_sd"), [(1, 0, 0), (3, 2, 2), (5, 3, 0)])
def test_equal_methods_are_called_different_in_a_twentieth_of_studies(seeds, seed_sd, shared_sd):
    studies = seed_estimates(np.random.default_rng(seeds), 0, (STUDIES, 4, seeds), seed_sd, shared_sd)
    overall = [statistics.across_targets(study) for study in studies]
    assert np.mean([own.p_value < 0.05 for own in overall]) == approx(0.05, abs=0.015)
    assert all((own.p_value >= 0.05) == own.holds_zero for own in overall)
    by_target = ([statistics.across_seeds(list(own.values())).p_value for own in study] for study in studies)
    assert 0.025 < np.mean([min(statistics.holm(own)) < 0.05 for own in by_target]) < 0.065


def test_targets_with_different_seeds_still_cover_the_truth():
    studies = seed_estimates(np.random.default_rng(0), 0, (STUDIES, 2, 4), seed_sd=1, shared_sd=3)
    found = [statistics.across_targets([whole, {n: part[n] for n in (0, 1, 2)}]) for whole, part in studies]
    assert covered(found, 0) > 0.94


def test_an_interval_for_other_targets_counts_what_a_seed_does_to_all_of_them():
    random = np.random.default_rng(0)
    tables = sum(
        random.normal(0, sd, (STUDIES, *shape)) for sd, shape in ((3, (8, 1)), (2, (1, 3)), (2, (8, 3)))
    )
    assert (
        0.93
        <= covered([statistics.across_targets_and_seeds(own.mean(1), own.mean(0)) for own in tables], 0)
        <= 0.97
    )
    assert covered([statistics.mean_interval(own.mean(1)) for own in tables], 0) < 0.9
