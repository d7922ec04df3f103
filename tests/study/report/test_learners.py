"""Users' own learners in the report and the claims."""

import pandas as pd
import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.core.statistics import mean_interval
from fsl_tui.study.report import heatmaps
from fsl_tui.study.results.budgets import by_budget
from fsl_tui.study.results.learner_table import learner_table
from tests.helpers import TINY, records, refusal
from tests.invented import invent
from tests.learners import GRID, invent_learners, write_parts


@pytest.fixture
def report(cli, tmp_path, monkeypatch):
    """Its tables by name, and its page. Drawing is slow, and has its own tests."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **options: path.touch())

    def write(*options):
        result = cli("report", "--out", out := tmp_path / "report", *options)
        assert result.exit_code == 0, result.output
        tables = {path.stem: pd.read_csv(path) for path in out.glob("tables/*.csv")}
        return tables, (out / "report.html").read_text(encoding="utf-8")

    return write


def budget(lab):
    return by_budget(lab.reader.runs(), lab.reader.accuracies)[0][0]


def figure_4(lab, arch):
    means = lab.gains().query(f"arch == '{arch}' and ida == 0").groupby(["regime", "target"]).delta_acc.mean()
    return approx(means.tolist(), abs=1e-3)


@pytest.mark.slow
def test_the_papers_figures_never_average_a_users_learner_with_another(stocked, report, cli, tmp_path):
    old, new, together = invent_learners(stocked, tmp_path)
    tables, page = report()
    assert tables["figure-4"]["mean"].tolist() == figure_4(stocked, "proto")
    assert all(name in page.partition("They leave out")[2].partition("</p>")[0] for name in (old, new))
    assert sum(name.startswith("heatmap-proto-") for name in tables) == 4
    assert f"{together} (transductive), 3-way" in page

    allowed = [part.name for part in stocked.parts.listing()]
    copies = [manifest.part for manifest in stocked.parts.manifests()]
    plan = stocked.plan(*read_studies(tmp_path / "report/study.toml", allowed=allowed, copies=copies))
    assert plan.count("cached") == len(plan.jobs) == len(stocked.status().jobs)

    assert report("--arch", old)[0]["figure-4"]["mean"].tolist() == figure_4(stocked, old)
    assert set(report("--arch", "proto/together")[0]["figure-5a"].arch) == {f"{together} (transductive)"}
    assert "matches 2 learners" in refusal(cli("report", "--out", tmp_path, "--arch", "proto/score@Net"))


@pytest.mark.slow
def test_without_the_papers_networks_the_figures_are_of_the_fullest_learner(stocked, report, cli, tmp_path):
    path = write_parts(tmp_path)
    invent(
        stocked, Study(archs=f"{path}:Mine", **GRID), Study(heads=f"{path}:score", **GRID | {"targets": "a"})
    )
    tables, page = report()
    assert tables["figure-4"]["mean"].tolist() == figure_4(stocked, stocked.reader.grids()[1].arch)
    assert "--arch matching" not in page and "fsl-tui calibrate" not in page
    assert "tested on Mine-" in cli("claims").stderr


def test_figure_5a_warns_of_its_baselines_and_has_a_companion_by_accuracy(stocked, report):
    invent(stocked, Study(archs=["proto", "matching"], **GRID))
    tables, page = report()
    means = 100 * stocked.gains().query("regime == 'ood_pt'").groupby(["arch", "target"]).accuracy.mean()
    assert tables["figure-5a-accuracy"]["mean"].tolist() == approx(means.tolist(), abs=1e-3)
    assert "has its own No-PT" in page.partition('id="figure-5a"')[2].partition("</p>")[0]


@pytest.mark.slow
def test_the_claims_ignore_users_learners_and_recipes(stocked, cli, tmp_path):
    invent(stocked, Study(**GRID))
    before = records(cli("claims", "--format", "json"))
    invent_learners(stocked, tmp_path)
    invent(stocked, Study(ida=True, ida_recipes=f"{write_parts(tmp_path)}:Tune", **GRID))
    assert records(cli("claims", "--format", "json")) == before


@pytest.mark.slow
def test_learners_are_compared_on_the_runs_that_they_share(stocked, tmp_path):
    path = write_parts(tmp_path)
    invent(stocked, Study(heads=f"{path}:score", **GRID), Study(**GRID | {"sources": ["a", "b"], "seeds": 2}))
    mine = stocked.reader.grids()[1].arch
    table = learner_table(budget(stocked)).table.set_index(["target", "learner"])
    shared = stocked.gains().query("seed == 0 and source != 'c'")
    means = 100 * shared.groupby(["arch", "regime"]).accuracy.mean()
    for learner in ("proto", mine):
        assert list(table.loc[("mean", learner), ["ID-PT", "mean OOD-PT"]]) == approx(list(means[learner]))

    episodes = stocked.sql(
        "SELECT arch, episode, e.accuracy FROM gains JOIN episode_results e USING (run_id) "
        "WHERE target = 'a' AND source = 'b' AND seed = 0"
    ).pivot_table("accuracy", "episode", "arch")
    gain, row = mean_interval(100 * (episodes[mine] - episodes.proto).to_numpy()), table.loc["a", mine]
    assert row["reference"] == "proto"
    assert (row["OOD-PT over reference"], row["± OOD-PT over reference"]) == approx((gain.mean, gain.ci95))


def test_a_learner_that_shares_nothing_hides_no_other(stocked, tmp_path):
    path = write_parts(tmp_path)
    invent(
        stocked,
        Study(targets="a", sources="b", heads=["own", f"{path}:score"], **TINY),
        Study(targets=["a", "b"], sources="c", archs="matching", **TINY),
    )
    found = learner_table(budget(stocked))
    shown = [(row.target, row.learner.partition("-")[0]) for row in found.table.itertuples()]
    assert shown == [("a", "proto"), ("a", "proto/score"), ("b", "matching")]
    assert list(map(str, found.unmatched)) == ["matching"]


def test_an_outside_recipe_is_set_against_the_papers_no_pt(stocked, report, tmp_path):
    invent(
        stocked,
        Study(targets="a", sources="b", ida=True, ida_recipes=f"{write_parts(tmp_path)}:Tune", **TINY),
    )
    tables, _ = report()
    row, stored = tables["table-ida"].iloc[-1], stocked.gains().query("ida == 1").iloc[0]
    no_pt = stocked.results().query("regime == 'no_pt' and ida_recipe == 'paper'").accuracy.item()
    assert row.recipe == stored.ida_recipe and row.recipe.startswith("Tune-")
    assert (row["No-PT"], row["ΔAcc"]) == approx((100 * no_pt, 100 * (stored.accuracy - no_pt)), abs=1e-3)
    assert stored.delta_acc == approx(row["ΔAcc"], abs=1e-3) and "figure-6a" not in tables


@pytest.mark.slow
def test_a_heatmap_gets_a_safe_file_name_of_its_own(stocked, tmp_path):
    (path := write_parts(tmp_path)).write_text("def 甲(s, l, q): ...", encoding="utf-8")
    invent(stocked, Study(targets="a", sources="b", heads=f"{path}:甲", **TINY))
    (heatmap,) = budget(stocked).heatmaps()
    first, second = (item.name for item in heatmaps.items([heatmap, heatmap], stocked.reader))
    assert first != second and first.isascii() and "/" not in first
