"""What the store holds after a study, checked against its own episode rows."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fsl_tui import Study
from fsl_tui.study.results.run_table import Figure
from tests.helpers import TINY, drain, rows


def points(lab, where):
    sql = (
        f"SELECT e.accuracy FROM results JOIN episode_results e USING (run_id) WHERE {where} ORDER BY episode"
    )
    return 100 * np.array(rows(lab, sql))[:, 0]


def half_width(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_each_run_has_a_row_an_episode_and_their_mean(finished):
    results = finished.results()
    assert sorted(results.regime) == ["id_pt"] * 2 + ["no_pt"] + ["ood_pt"] * 4 + ["untrained"]
    assert list(results.source.isna()) == list(results.regime.isin(["untrained", "no_pt"]))
    for run in results.itertuples():
        values = points(finished, f"run_id = {run.run_id}") / 100
        assert run.n_episodes == len(values) == (3 if run.ida or run.regime == "no_pt" else 12)
        assert (run.accuracy, run.ci95) == approx((values.mean(), half_width(values)))


def test_the_gains_view_holds_equations_6_11_and_12(finished):
    untrained, no_pt = points(finished, "regime = 'untrained'"), points(finished, "regime = 'no_pt'")
    frozen, adapted = (points(finished, f"source = 'b' AND ida = {ida}") for ida in (0, 1))
    in_domain = points(finished, "source = 'a' AND ida = 0")
    without, with_ida = finished.gains().query("source == 'b'").sort_values("ida").itertuples()

    gain, offset = frozen - untrained, no_pt - untrained[:3]
    assert (without.n_paired, without.n_no_pt, without.delta_acc_untrained) == (12, 3, approx(gain.mean()))
    assert without.delta_acc == approx(gain.mean() - offset.mean())
    assert without.delta_acc_ci95 == approx(np.hypot(half_width(gain), half_width(offset)))
    assert without.optimistic_bias == approx((in_domain - frozen).mean())
    assert without.optimistic_bias_ci95 == approx(half_width(in_domain - frozen))
    assert (with_ida.n_paired, with_ida.delta_acc) == (3, approx((adapted - no_pt).mean()))
    assert with_ida.ida_gain == approx((adapted - frozen[:3]).mean())
    assert np.isnan(without.ida_gain)


def test_every_stage_is_stored_and_the_last_is_the_result(finished):
    last = "SELECT run_id, episode, accuracy FROM stage_results WHERE stage = 3 ORDER BY 1, 2"
    adapted = "SELECT * FROM episode_results WHERE run_id IN (SELECT run_id FROM stage_results) ORDER BY 1, 2"
    assert rows(finished, last) == rows(finished, adapted)
    assert rows(finished, "SELECT stage, count(*) FROM stage_results GROUP BY 1") == [
        (1, 12),
        (2, 12),
        (3, 12),
    ]


def test_each_pretraining_keeps_its_curve_and_each_run_its_environment(finished):
    assert rows(finished, "SELECT count(DISTINCT job_id), max(episode) FROM training_curves") == [(3, 4)]
    assert len(finished.results()) == 8
    for run in finished.results().itertuples():
        assert (run.device, run.threads) == ("cpu", 1) and run.precision in ("float32", "bfloat16")
        assert run.seconds > 0 and {"fsl-tui", "torch", "python"} <= json.loads(run.versions).keys()


def test_adaptation_leaves_the_cached_checkpoint_untouched(stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    drain(stocked)
    (checkpoint,) = (stocked.files.root / "checkpoints").iterdir()
    before = checkpoint.read_bytes()
    stocked.enqueue(Study(targets="a", sources="b", ida=True, **TINY))
    drain(stocked)
    assert len(stocked.gains()) == 2 and checkpoint.read_bytes() == before


@pytest.mark.parametrize("arch", ["matching", "relation"])
def test_the_other_networks_run_one_shot_through_the_queue(stocked, arch):
    stocked.enqueue(Study(targets="c", sources="a", ida=True, archs=arch, **TINY | {"shots": 1}))
    drain(stocked)
    assert rows(stocked, "SELECT arch, k_shot, count(delta_acc) FROM gains") == [(arch, 1, 2)]


def frozen_heatmap(lab, figure=Figure.DELTA):
    return lab.reader.heatmap(next(grid for grid in lab.reader.grids() if not grid.ida), figure)


def test_one_seed_ranks_the_other_sources_and_gives_the_bias_but_calls_nothing(finished):
    heatmap = frozen_heatmap(finished)
    a, b, c = (points(finished, f"source = '{name}' AND ida = 0") for name in "abc")
    column = heatmap.columns["a"]
    assert [heatmap.cells[name, "a"].in_domain for name in "abc"] == [True, False, False]
    assert column.ranking == (["b", "c"] if b.mean() >= c.mean() else ["c", "b"])
    assert (column.best_source, column.tied) == (None, frozenset())
    assert all(heatmap.may_be_zero(*place) for place in heatmap.cells)
    assert (column.bias.mean, column.bias.ci95) == (approx((a - (b + c) / 2).mean()), None)
    assert heatmap.cells["b", "a"].value.mean == approx(b.mean() - column.no_pt.mean)


@pytest.mark.slow
def test_seeds_are_averaged_and_a_cell_that_lacks_one_is_marked(finished):
    finished.enqueue(Study(targets="a", sources="b", **TINY | {"seeds": 2}))
    drain(finished)
    heatmap = frozen_heatmap(finished)
    deltas = finished.gains().query("source == 'b' and ida == 0").refined_delta_acc
    value = heatmap.cells["b", "a"].value
    assert (value.mean, value.seed_sd, value.seeds) == approx((deltas.mean(), deltas.std(), 2))
    assert [heatmap.lacks_seeds(name, "a") for name in "abc"] == [True, False, True]
    assert heatmap.columns["a"].best_source is None  # its rival has one seed


def test_a_cell_whose_baseline_was_cancelled_says_so_and_has_no_delta(stocked):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    stocked.cancel([job.id for job in stocked.status().jobs if job.kind == "adapt"])
    drain(stocked)
    cell = frozen_heatmap(stocked).cells["b", "a"]
    assert (cell.state, cell.value) == ("cancelled", None)
    assert frozen_heatmap(stocked, Figure.UNTRAINED).cells["b", "a"].value.n == 12
