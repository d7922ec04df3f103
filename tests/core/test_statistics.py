"""Cases worked out by hand. Student's t at 97.5% is 12.706, 4.303 and 3.182 for 1, 2 and 3 degrees."""

from math import hypot, sqrt

import numpy as np
from pytest import approx
from scipy import stats as scipy_stats

from fsl_tui.core import statistics
from fsl_tui.core.statistics import Estimate


def test_a_mean_has_a_t_interval():
    estimate = statistics.mean_interval(np.array([0.5, 0.7, 0.9]))  # deviation 0.2
    assert (estimate.mean, estimate.ci95, estimate.n) == approx((0.7, 4.303 * 0.2 / sqrt(3), 3), rel=1e-3)


def test_one_episode_has_no_interval():
    assert statistics.mean_interval(np.array([0.5])) == Estimate(0.5, None, 1)


def test_a_gain_is_paired_on_the_episodes_that_both_runs_have():
    gain = statistics.ida_gain(
        np.array([0.3, 0.7, 1.0]), np.array([0.2, 0.5, 0.7, 0.0])
    )  # 10, 20 and 30 points
    assert (gain.mean, gain.ci95, gain.n) == approx((20, 4.303 * 10 / sqrt(3), 3), rel=1e-3)


def test_a_frozen_runs_delta_acc_goes_through_untrained_and_carries_the_offsets_interval():
    untrained = np.array([0.2, 0.4, 0.6, 0.4])
    run = np.array([0.3, 0.5, 0.9, 0.7])  # 10, 10, 30, 30: mean 20, deviation 20 / sqrt(3)
    no_pt = np.array([0.24, 0.46])  # 4, 6: mean 5, deviation sqrt(2)
    delta = statistics.delta_acc(run, no_pt, untrained)
    assert (delta.mean, delta.ci95, delta.n) == approx((15, hypot(3.182 * 10 / sqrt(3), 12.706), 4), rel=1e-3)


def test_an_adapted_runs_delta_acc_is_paired_with_no_pt_directly():
    delta = statistics.delta_acc(
        np.array([0.5, 0.8]), np.array([0.4, 0.5]), np.array([0.0, 1.0, 0.3])
    )  # 10, 30
    assert (delta.mean, delta.ci95, delta.n) == approx((20, 127.06, 2), rel=1e-3)


def test_optimistic_bias_is_in_domain_less_the_mean_source():
    bias = statistics.optimistic_bias(
        np.array([0.9, 0.8]), [np.array([0.7, 0.7]), np.array([0.5, 0.7])]
    )  # 30, 10
    assert (bias.mean, bias.ci95) == approx((20, 127.06), rel=1e-3)


def test_an_interval_counts_the_seeds():
    pooled = statistics.across_seeds([Estimate(79.3, 1.8, 600), Estimate(74.1, 1.6, 600)])
    assert (pooled.mean, pooled.n, pooled.seeds, pooled.seed_sd) == approx((76.7, 1200, 2, 2.6 * sqrt(2)))
    assert (pooled.ci95, pooled.episode_ci95) == approx((12.706 * 2.6, 1.204), rel=1e-3)


def test_seeds_that_agree_by_luck_leave_the_episodes_interval():
    assert statistics.across_seeds([Estimate(10, 3, 600), Estimate(10.01, 4, 600)]).ci95 == approx(2.5)


def test_p_values_are_those_of_a_t_test():
    values, means = np.array([1.0, 4, -2, 6, 3]), [2.0, 5, 3.5]
    assert statistics.mean_interval(values).p_value == approx(scipy_stats.ttest_1samp(values, 0).pvalue)
    pooled = statistics.across_seeds([Estimate(mean, 0.1, 600) for mean in means])
    assert pooled.p_value == approx(scipy_stats.ttest_1samp(means, 0).pvalue)
    assert [Estimate(mean, 0, 5).p_value for mean in (0, 1)] == [1, 0]
    assert [statistics.t_quantile(n) for n in range(1, 8)] == approx(scipy_stats.t.ppf(0.975, range(1, 8)))


def test_targets_are_averaged_within_a_seed():
    first, second = ({0: Estimate(a, 0.1, 9), 1: Estimate(b, 0.1, 9)} for a, b in ((1, 3), (11, 13)))
    found = statistics.across_targets([first, second])
    assert (found.mean, found.ci95, found.seeds) == approx((7, 12.706, 2), rel=1e-3)


def test_holms_correction():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == approx([0.09, 0.04, 0.09, 0.6])
    assert statistics.holm([0.6, 0.7]) == [1, 1] and statistics.holm([]) == []


def test_two_groups_differ_with_welchs_interval():
    ours, theirs = np.array([8.0, 10, 12]), np.array([1.0, 1])  # only ours vary, so 2 degrees, not 3
    assert statistics.difference_of_groups(ours, theirs) == Estimate(
        9, approx(4.303 * 2 / sqrt(3), rel=1e-3), 5
    )
    assert statistics.difference_of_groups(theirs + 2, theirs) == Estimate(2, 0, 4)
    assert statistics.difference_of_groups(ours, theirs[:1]).ci95 is None


def test_a_medians_interval_counts_groups_and_needs_six():
    assert statistics.median_interval([[value] * 50 for value in (0, 1, 1, 1, 2, 9)]) == (1, 0, 9)
    assert statistics.median_interval([[0, 1, 9]] * 50) == (1, 1, 1)
    assert statistics.median_interval([[0, 1, 9]] * 5) == (1, None, None)


def test_a_medians_interval_holds_the_truth_with_few_groups():
    random = np.random.default_rng(0)
    samples = random.normal(size=(300, 7, 1)) + random.normal(size=(300, 7, 4))
    assert np.mean([low <= 0 <= high for _, low, high in map(statistics.median_interval, samples)]) >= 0.95


def test_a_rank_correlation_of_four_pairs_is_never_certain():
    rho, low, high = statistics.rank_correlation([1, 2, 3, 4], [10, 20, 30, 99])
    assert low < 0 and rho == high == approx(1)
    # Squared differences of ranks: 8. z = 1.2825 ± 1.96 sqrt(1.06 / 4).
    assert statistics.rank_correlation(range(7), [1, 0, 2, 5, 3, 4, 6]) == approx(
        (6 / 7, 0.267, 0.980), abs=1e-3
    )
