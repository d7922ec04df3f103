"""One best source and one accuracy of No-PT, wherever they are shown."""

import pandas as pd
import pytest
from pytest import approx

from fsl_tui import Study
from tests.helpers import TINY
from tests.invented import invent


@pytest.fixture
def tables(stocked, cli, tmp_path):
    invent(stocked, Study(all_targets=True, all_sources=True, **TINY | {"seeds": 3}))
    assert [cli(command, "--out", tmp_path / command).exit_code for command in ("report", "claims")] == [0, 0]
    return {path.stem: pd.read_csv(path) for path in tmp_path.glob("**/*.csv")}


@pytest.mark.slow
def test_the_best_source_has_the_highest_mean_over_seeds(tables, stocked):
    others = stocked.gains().query("regime == 'ood_pt'")
    by_source = 100 * others.groupby(["target", "source"]).accuracy.mean()
    best = approx(by_source.groupby("target").max().mean(), abs=1e-3)
    assert 100 * others.groupby(["target", "seed"]).accuracy.max().mean() != best  # the lucky seeds

    assert tables["table-strategies"]["best source"].iloc[-1] == best
    assert tables["table-learners"]["best source"].iloc[-1] == best
    assert tables["figure-1c"]["best"].iloc[-1] == best
    assert tables["claims-regimes"]["best OOD-PT"].iloc[-1] == best
    columns = stocked.reader.heatmap(stocked.reader.grids()[0]).columns
    assert [(t, own.best_source) for t, own in columns.items()] == list(by_source.groupby("target").idxmax())


@pytest.mark.slow
def test_no_pt_lies_delta_acc_below_a_frozen_run(tables, stocked):
    others = stocked.gains().query("regime == 'ood_pt'")
    no_pt = approx((100 * others.accuracy - others.delta_acc).mean(), abs=1e-3)
    assert 100 * stocked.results().query("regime == 'no_pt'").accuracy.mean() != no_pt  # on its few episodes

    assert tables["figure-1c"].set_index("regime").accuracy["No-PT"] == no_pt
    assert tables["table-learners"]["No-PT"].iloc[-1] == no_pt
    assert tables["claims-regimes"]["No-PT"].iloc[-1] == no_pt
    assert (
        sum(own.no_pt.mean for own in stocked.reader.heatmap(stocked.reader.grids()[0]).columns.values()) / 3
        == no_pt
    )


def test_no_pt_beside_an_adapted_run_is_as_it_was_measured(stocked):
    invent(stocked, Study(targets="a", sources="b", ida=True, **TINY))
    column = stocked.reader.heatmap(next(grid for grid in stocked.reader.grids() if grid.ida)).columns["a"]
    assert column.no_pt.mean == approx(100 * stocked.results().query("regime == 'no_pt'").accuracy.item())


def test_no_pt_is_never_shown_above_100(stocked):
    def accuracies(spec):
        """Untrained is perfect, but for the few episodes on which No-PT is."""
        return [1.0 if spec.kind == "adapt" or n > 2 else 0.0 for n in range(spec.episodes.count)]

    invent(stocked, Study(targets="a", sources="b", **TINY), accuracies=accuracies)
    assert stocked.reader.heatmap(stocked.reader.grids()[0]).columns["a"].no_pt.mean == 100
