"""The table of runs and the pairing that every figure is computed from."""

import numpy as np
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.statistics import mean_interval
from fsl_tui.study.results.run_table import Figure, RunTable, over_draws, paired_differences, shared_runs
from tests.helpers import TINY

STUDY = Study(targets=["a", "b"], sources=["a", "b", "c"], **TINY | {"seeds": 2})


@pytest.fixture
def lab(prepared):
    return prepared(STUDY, None)


@pytest.fixture
def reads():
    """The jobs of each query for episodes."""
    return []


@pytest.fixture
def table(lab, reads):
    def read(jobs):
        reads.append(set(jobs))
        return lab.reader.accuracies(jobs)

    return RunTable.of(lab.reader.runs(), read)


def on(runs, target):
    return runs.where(lambda key: str(key.target) == target)


def test_means_read_no_episodes_and_count_each_target_once(lab, table, reads):
    ood = table.where(regime=Regime.OOD_PT)
    uneven = ood.subset([*on(ood, "a"), on(ood, "b")[0]])
    stored = lab.gains().set_index("run_id").loc[[run.run.id for run in uneven]]
    assert uneven.mean(Figure.DELTA.of) == approx(stored.groupby("target").delta_acc.mean().mean())
    assert uneven.accuracy() == approx(100 * stored.groupby("target").accuracy.mean().mean())
    assert np.isnan(uneven.mean(Figure.IDA.of)) and np.isnan(table.subset([]).accuracy())
    assert not reads


def test_a_sample_is_read_in_one_query_and_only_once(table, reads):
    ood = table.where(regime=Regime.OOD_PT)
    assert [len(accuracies) for accuracies in ood.sample().values()] == [TINY["test_episodes"]] * 4
    assert [len(accuracies) for accuracies in ood.sample(limit=2).values()] == [2] * 4
    assert reads == [{run.run.job_id for run in ood}]


def test_a_selection_finds_its_baselines_in_the_whole_table(table):
    baselines = on(table, "a").where(regime=Regime.OOD_PT).related(lambda key: key.no_pt)
    assert [(run.key.regime, run.key.seed) for run in baselines] == [(Regime.NO_PT, 0), (Regime.NO_PT, 1)]


def test_a_difference_is_paired_on_the_draws_and_episodes_that_both_sides_have(lab, table):
    ood = table.where(regime=Regime.OOD_PT)
    no_pt = on(table, "a").where(regime=Regime.NO_PT, seed=1)
    episodes = lab.sql(
        "SELECT regime, episode, e.accuracy FROM results JOIN episode_results e USING (run_id) "
        "WHERE target = 'a' AND seed = 1"
    ).pivot_table("accuracy", "episode", "regime")
    expected = mean_interval(100 * (episodes.ood_pt - episodes.no_pt).dropna().to_numpy())
    difference = over_draws(paired_differences(ood.sample(), no_pt.sample()))
    assert difference.n == TINY["adapt_episodes"]
    assert (difference.mean, difference.ci95) == approx((expected.mean, expected.ci95))


def test_a_side_that_shares_nothing_is_left_out_and_hides_no_other(table):
    runs = table.where(regime=Regime.ID_PT)
    sides = {"both": runs, "second": runs.where(seed=1), "first": runs.where(seed=0), "none": []}
    second = list(sides["second"])
    assert shared_runs(sides, lambda key: key.seed) == {"both": second, "second": second}
