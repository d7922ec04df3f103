"""The two-way model against the textbook, and its intervals and races in simulated studies.

Each rate is from some hundred seeded studies of several cells, so it is good to about a point.
"""

import math
from statistics import fmean

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fsl_tui.core import racing
from fsl_tui.core.statistics import Estimate, t_quantile
from fsl_tui.core.two_way import TwoWay, common_prior

EPISODES, EPISODE_SD = 10, 3.6  # of No-PT


def table_of(values, seeds=None):
    """`seeds` has each row's number of them."""
    seeds = seeds or [values.shape[1]] * len(values)
    return {
        row: {seed: Estimate(value, 0.01, 600) for seed, value in enumerate(values[row, :n].tolist())}
        for row, n in enumerate(seeds)
    }


def test_two_rows_give_the_paired_t_test():
    values = np.random.default_rng(0).normal(70, 3, (2, 4))
    gap, test = TwoWay.fit(table_of(values)).difference(0, 1), stats.ttest_rel(*values)
    assert (gap.mean - gap.ci95, gap.mean + gap.ci95) == approx(tuple(test.confidence_interval()))
    assert gap.p_value == approx(test.pvalue)


def test_one_row_gives_students_interval():
    values = np.random.default_rng(0).normal(70, 3, (1, 3))
    (mean,) = TwoWay.fit(table_of(values)).means().values()
    assert (mean.mean, mean.ci95) == approx((values.mean(), stats.t.ppf(0.975, 2) * stats.sem(values[0])))


def test_rows_that_vary_alike_give_the_interval_of_randomised_blocks():
    residuals = np.array([[1, -1, 0], [0, 1, -1], [-1, 0, 1]])  # a mean square of 6 / 4
    model = TwoWay.fit(table_of(np.add.outer([70, 60, 55], [0, 9, -4]) + residuals))
    gap = model.difference(0, 1)
    assert (gap.mean, gap.ci95) == approx((10, stats.t.ppf(0.975, 4) * (2 * 1.5 / 3) ** 0.5))
    assert model.difference(0, 1, 2).mean == approx(12.5)


def test_a_row_that_lacks_an_easy_seed_is_not_held_back_by_it():
    values = np.add.outer([70.0, 72.0], [0, 0, 30])
    model = TwoWay.fit(table_of(values, [3, 2]))
    assert [mean.mean for mean in model.means().values()] == approx([80, 82])
    assert model.difference(1, 0).seeds == 2


def test_one_seed_gives_no_interval_for_a_difference_and_nothing_is_clear():
    model = TwoWay.fit(table_of(np.array([[90.0], [20.0]])))
    assert model.difference(0, 1).ci95 is None and not model.means()[0].is_clear


def test_equal_rows_are_tied_and_whole_rows_have_their_plain_means():
    values = np.tile([98.1, 33.3, 71.7], (3, 1))
    model = TwoWay.fit(table_of(values))
    assert model.difference(0, 1).mean == 0 and not model.difference(2, 1).is_clear
    assert model.means()[0].mean == fmean(values[0])


def test_seeds_that_agree_by_luck_leave_the_interval_of_the_episodes():
    (mean,) = TwoWay.fit({0: dict.fromkeys(range(3), Estimate(5, t_quantile(9), 10))}).means().values()
    assert mean.ci95 == mean.episode_ci95 == approx(stats.t.ppf(0.975, 27) / 3**0.5)


class Simulated:
    """A target whose sources' SDs differ threefold. `split_sd` moves No-PT against all of them."""

    def __init__(self, random, truth, split_sd, sds=None):
        sds = np.geomspace(1, 3, len(truth)) if sds is None else np.array(sds)
        self.truth, level = np.array(truth, float), random.normal(0, 5, 100)
        self.values = self.truth[:, None] + level + sds[:, None] * random.normal(size=(len(truth), 100))
        self.no_pt = level + random.normal(0, math.hypot(split_sd, EPISODE_SD / EPISODES**0.5), 100)
        variances = random.chisquare(EPISODES - 1, 100) / (EPISODES - 1) / EPISODES
        self.widths = t_quantile(EPISODES - 1) * EPISODE_SD * np.sqrt(variances)

    def model(self, seeds):
        return TwoWay.fit(table_of(self.values, seeds))

    def cells(self, model, seeds):
        gains = (self.values - self.no_pt).tolist()
        figures = {
            row: {seed: Estimate(gains[row][seed], self.widths[seed], EPISODES) for seed in range(seeds)}
            for row in model.table
        }
        return list(model.means(figures).values())

    def covered(self, cells):
        return [abs(cell.mean - truth) <= cell.ci95 for cell, truth in zip(cells, self.truth, strict=True)]

    def race(self, margin=1):
        """Return the source that is called best, if one is, and the model at the end."""
        seeds = [3] * len(self.truth)
        while True:
            model = self.model(seeds)
            ranking = model.ranking(model.table)
            if not (rivals := racing.rivals(model, ranking, margin)):
                return ranking[0], model
            running = [ranking[0], *rivals]
            if (wanted := racing.next_seeds(min(seeds[row] for row in running))) > 100:
                return None, model
            seeds = [max(n, wanted) if row in running else n for row, n in enumerate(seeds)]


@pytest.mark.parametrize(
    ("sources", "seeds", "split_sd"),
    [(8, 3, 0), (8, 3, 2), (8, 3, 4), (2, 3, 2), (4, 2, 2), (8, 5, 3), (4, 10, 2)],
)
def test_intervals_cover_the_truth_with_unequal_variances(sources, seeds, split_sd):
    random, cells, gaps = np.random.default_rng(0), [], []
    for _ in range(1000):
        study = Simulated(random, [0] * sources, split_sd)
        model = study.model([seeds] * sources)
        cells += study.covered(study.cells(model, seeds))
        gaps.append(model.difference(*random.choice(sources, 2, replace=False)).holds_zero)
    assert 0.93 <= np.mean(cells) <= 0.97
    assert 0.93 <= np.mean(gaps) <= 0.97


@pytest.mark.parametrize("spread", [1, 3, 10])
def test_targets_share_their_seeds_variance_only_as_far_as_they_are_alike(spread):
    random, covered, shared, alone = np.random.default_rng(0), [], [], []
    for _ in range(300):
        sds = 2.5 * np.geomspace(spread**-0.5, spread**0.5, 6)
        tables = [table_of(random.normal(0, sd, 3) + random.normal(0, [[1], [2], [3]], (3, 3))) for sd in sds]
        models = list(map(TwoWay.fit, tables))
        prior = common_prior(model.seed_variance(model.table) for model in models)
        cells = [list(model.means(prior=prior).values()) for model in models]
        covered.append([[cell.holds_zero for cell in column] for column in cells])
        shared.append(cells[3][0].ci95), alone.append(models[3].means()[0].ci95)
    assert 0.93 <= np.mean(covered) <= 0.97
    assert np.mean(covered, (0, 2)).min() > 0.87
    assert np.mean(shared) < 0.9 * np.mean(alone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("truth", "sds"),
    [
        ([0, -1.01], [1, 2]),
        (
            [0, *[-1.01] * 6],
            np.geomspace(2, 0.7, 7),
        ),  # the hardest case: all just miss, and the best is noisy
        ([0, -0.5, -1.5, -2, -4, -6, -10], [2, 1, 3, 2, 1, 3, 2]),
    ],
)
def test_a_race_calls_a_source_within_the_margin_and_its_intervals_hold(truth, sds):
    random, right, cells = np.random.default_rng(0), [], []
    for _ in range(600):
        study = Simulated(random, truth, 2, sds)
        best, model = study.race()
        right += [] if best is None else [truth[best] >= -1]
        cells += study.covered(study.cells(model, 3))
    assert len(right) > 570 and np.mean(right) >= 0.95
    assert np.mean(cells) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(("split_sd", "width"), [(0, 2), (3, 2), (6, 6), (6, 4)])
def test_intervals_hold_although_we_stop_once_they_are_narrow(split_sd, width):
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        study, seeds = Simulated(random, [0] * 4, split_sd), 3
        while True:
            cells = study.cells(study.model([seeds] * 4), seeds)
            if all(racing.is_within(cell, width) for cell in cells):
                break
            seeds = racing.next_seeds(seeds)
        covered += study.covered(cells)
    assert np.mean(covered) >= 0.93
