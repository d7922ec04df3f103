import csv
import re
import shutil
import subprocess
from html.parser import HTMLParser
from statistics import median

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from fsl_tui import Study
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.core.statistics import mean_interval
from fsl_tui.study.report import gains, heatmaps, selection, summaries
from fsl_tui.study.results.budgets import FROZEN, SUPERVISED, by_budget
from fsl_tui.study.results.complete_grids import select
from fsl_tui.tables import writers
from fsl_tui.tables.table import Table
from tests.helpers import TINY, refusal, write_pack
from tests.invented import invent, invent_calibration

ODD = r"=<i>$x^$ &_%#\{~"
PAPERS = ["supervised", "uiaug", "uckm"]


def budget(lab, **options):
    return by_budget(lab.reader.runs(), lab.reader.accuracies, **options)[0][0]


def items(lab, **options):
    runs = budget(lab, **options)
    return {item.name: item for item in (*gains.items(runs), *summaries.items(runs))}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_a_report_is_self_contained_keeps_names_as_text_and_can_be_repeated(stocked, cli, tmp_path):
    stocked.data.add(write_pack(tmp_path / "odd.npz", seed=9), ODD)
    grid = {"targets": ["a", ODD], "sources": ["a", "b", ODD], **TINY}
    invent(stocked, Study(ida=True, **grid), Study(strategies=["uiaug", "uckm"], **grid))
    out = tmp_path / "report"
    assert cli("report", "--out", out).exit_code == 0
    page = Page((out / "report.html").read_text(encoding="utf-8"))
    assert ODD in page.text and not page.tags & {"i", "script", "link"}
    assert page.addresses and all(address.startswith(("#", "data:")) for address in page.addresses)
    numbers = "1c 4 5a 5b 6a 6b 7 8 9 10 11 12 13a 13b B.14 C.15"
    assert set(re.findall(r"Figure (\S+)\. ", page.text)) == set(numbers.split())
    assert "--strategy uiaug --strategy uckm --ida" in page.text and "fsl-tui calibrate" in page.text
    for name in ("figure-4", "figure-b14", "heatmap-proto-3way2shot-supervised-ida-paper"):
        assert (out / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    with (out / "tables/figure-4.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["target"] for row in csv.DictReader(file)} == {"a", f"'{ODD}"}

    plan = stocked.plan(*read_studies(out / "study.toml"))
    assert plan.count("cached") == len(plan.jobs) == len(stocked.status().jobs)
    if shutil.which("pdflatex"):
        subprocess.run(
            ["pdflatex", "-halt-on-error", "tables.tex"], cwd=out, check=True, stdin=subprocess.DEVNULL
        )


@pytest.mark.slow
def test_figures_hold_the_stores_numbers(stocked):
    invent(
        stocked, Study(all_targets=True, all_sources=True, ida=True, **TINY | {"shots": [1, 2], "seeds": 2})
    )
    found, stored = items(stocked), stocked.gains()
    frozen = stored.query("ida == 0").groupby(["regime", "target"]).delta_acc
    assert found["figure-4"].table["mean"].tolist() == pytest.approx(frozen.mean().tolist())
    assert found["figure-4"].table["sd"].tolist() == pytest.approx(frozen.std().tolist())
    adapted = stored.query("ida == 1 and regime == 'ood_pt'").groupby(["k_shot", "target"]).ida_gain.mean()
    assert found["figure-6a"].table["mean"].tolist() == pytest.approx(adapted.tolist())
    assert "3 targets and 3 sources; proto; 3-way; 1/2-shot; 2 seeds; 12 test" in found["figure-4"].caption


@pytest.mark.slow
def test_figures_have_intervals_over_seeds_and_display_names(stocked):
    def accuracies(spec):
        return np.linspace(0.5, 0.6, spec.episodes.count) + 0.1 * spec.episodes.seed * bool(spec.pretrain)

    invent(
        stocked, Study(targets=["a", "b"], sources=["a", "b"], **TINY | {"seeds": 3}), accuracies=accuracies
    )
    found, width = items(stocked), 4.303 * 10 / 3**0.5  # the seeds are 10 points apart
    bars = found["figure-1c"].table.set_index("regime").ci95
    assert [bars["ID-PT"], bars["OOD-PT"], *found["figure-4"].table.ci95] == pytest.approx(
        [width] * 6, rel=1e-3
    )
    found["figure-1c"].draw(figure := Figure())
    errors = figure.axes[0].containers[0].lines[2][0].get_segments()
    assert [(top - bottom) / 2 for (_, bottom), (_, top) in errors] == pytest.approx(bars.tolist())
    found["figure-5a"].draw(figure := Figure())
    assert figure.legends[0].get_texts()[0].get_text().startswith("ProtoNet (mean")


def test_a_heatmap_is_a_grid_in_latex(stocked):
    invent(stocked, Study(targets=["a", "b"], sources=["a", "b", "c"], **TINY | {"seeds": 2}))
    heatmap = stocked.reader.heatmap(stocked.reader.grids()[0])
    (item,) = heatmaps.items([heatmap], stocked.reader)
    rows = {
        row[0]: row[1:]
        for row in (
            line.removesuffix(r" \\").split(" & ") for line in writers.latex_blocks(item.latex).splitlines()
        )
    }
    assert rows["Source"] == ["a", "b"] and {"a", "b", "c", "No-PT"} <= rows.keys()
    for (source, target), cell in heatmap.cells.items():
        text = rows[source][heatmap.targets.index(target)]
        assert rf"{abs(cell.value.mean):.1f} $\pm$ {cell.value.ci95:.1f}" in text
        assert ("textbf" in text) == (
            source in (heatmap.columns[target].best_source, *heatmap.columns[target].tied)
        )


@pytest.mark.slow
def test_an_incomplete_grid_is_left_out_and_its_command_completes_it(stocked, cli):
    invent(stocked, Study(all_targets=True, all_sources=True, **TINY))
    whole = items(stocked)["figure-4"]
    invent(stocked, Study(targets="a", sources="b", archs="matching", **TINY))
    invent(stocked, Study(targets="a", sources="b", **TINY | {"test_episodes": 5}))
    partial = items(stocked)["figure-4"]
    assert partial.table.equals(whole.table) and "Left out as incomplete: 9 other" in partial.caption
    assert not whole.commands and items(stocked, setting_id=2)["figure-5a"].table.n.tolist() == [1]
    assert partial.commands
    for command in partial.commands:
        assert cli(*command.split()[1:]).exit_code == 0
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert not items(stocked)["figure-4"].commands and len(select(budget(stocked), [FROZEN]).runs) == 12


def test_networks_are_compared_only_on_the_tasks_that_all_of_them_have(stocked):
    grid = {"all_targets": True, "all_sources": True, **TINY}
    invent(stocked, Study(**grid | {"shots": [1, 2]}))
    (command,) = items(stocked)["figure-5a"].commands
    assert "--arch matching --arch relation" in command
    invent(stocked, Study(archs="matching", **grid))
    by_network = items(stocked)["figure-5a"]
    shared = stocked.gains().query("k_shot == 2 and regime == 'ood_pt'").groupby(["arch", "target"])
    assert by_network.table["mean"].tolist() == pytest.approx(shared.delta_acc.mean().tolist())
    assert "weren't run for every network: 6 combinations" in by_network.caption


def test_networks_run_on_a_subset_are_compared_on_that_subset(stocked):
    invent(stocked, Study(all_targets=True, all_sources=True, **TINY))
    invent(stocked, Study(targets=["a", "b"], sources=["a", "b"], archs=["matching", "relation"], **TINY))
    found = items(stocked)
    shared = stocked.gains().query("regime == 'ood_pt' and target != 'c' and source != 'c'")
    assert found["figure-5a"].table["mean"].tolist() == pytest.approx(
        shared.groupby(["arch", "target"]).delta_acc.mean().tolist()
    )
    assert "weren't run for every network: 4 combinations" in found["figure-5a"].caption
    assert "3 targets and 3 sources; proto;" in found["figure-4"].caption


@pytest.mark.slow
def test_the_figures_of_selection_draw_the_calibration(stocked, tmp_path):
    for seed, name in enumerate("de", 3):
        stocked.data.add(write_pack(tmp_path / f"{name}.npz", seed=seed), name)
    invent(stocked, Study(all_targets=True, all_sources=True, strategies=PAPERS, ida=True, **TINY))
    grid = next(grid for grid in stocked.reader.grids() if grid.variant == SUPERVISED and not grid.ida)
    calibration = invent_calibration(stocked, grid)
    found = {item.name: item for item in selection.items(budget(stocked), [calibration])}
    assert len(found) == 7
    for name, item in found.items():
        item.draw(figure := Figure(layout="constrained"))
        figure.draw_without_rendering()
        drawn, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
        assert drawn.x0 >= 0 and drawn.x1 <= width and drawn.y0 >= 0 and drawn.y1 <= height, name

    correlations = found["figure-9"].table.set_index("name").iloc[:, 0]
    assert correlations["DINOv2 GIQA DS"] == pytest.approx(100 * calibration.correlations["dino_giqa_ds"])
    assert found["figure-11"].table.iloc[:, 1].sum() == pytest.approx(100)
    gaps = found["figure-12"].table.set_index("method")["median, held out"]
    assert gaps["best factor"] == median(calibration.gaps["factor"].held_out) < gaps["random"]
    for name, ida in (("figure-13a", 0), ("figure-13b", 1)):
        stored = (
            stocked.gains().query(f"strategy == 'uiaug' and ida == {ida}").set_index(["target", "source"])
        )
        picked = [(target, source) for target, own in calibration.picks.items() for source in own]
        bar = found[name].table.set_index("regime").accuracy["OOD-PT, uiaug"]
        assert bar == pytest.approx(100 * stored.accuracy[picked].mean())


def test_a_sweep_averages_only_the_sources_that_are_feasible_at_every_k(stocked, tmp_path):
    stocked.data.add(write_pack(tmp_path / "big.npz", seed=5, per_class=12), "big")
    invent(
        stocked, Study(targets="a", sources=["b", "big"], strategies=Strategy.UCKM, clusters=[4, 20], **TINY)
    )
    sweep = items(stocked)["figure-7"]
    assert sweep.table["mean"].tolist() == pytest.approx(
        stocked.gains().query("source == 'big'").delta_acc.tolist()
    )
    assert "1 infeasible" in sweep.caption


def test_a_k_that_no_source_can_fill_changes_no_figure(stocked):
    grid = {"targets": "a", "sources": "b", **TINY}
    invent(stocked, Study(strategies=PAPERS, clusters=[3, 4], **grid))
    before = items(stocked)
    stocked.enqueue(Study(strategies="uckm", clusters=2000, **grid))
    after = items(stocked)
    for name in ("table-strategies", "figure-7", "figure-b14"):
        assert not before[name].table.empty
        pd.testing.assert_frame_equal(after[name].table, before[name].table)
        assert not any("2000" in command for command in after[name].commands)


def test_the_strategies_and_the_pool_are_compared_on_paired_episodes(stocked):
    invent(stocked, Study(targets="a", sources=["b", "c", "b+c"], strategies=["supervised", "uiaug"], **TINY))
    stored = stocked.sql(
        "SELECT strategy, source, episode, e.accuracy FROM gains JOIN episode_results e USING (run_id)"
    )
    points = 100 * stored.pivot_table("accuracy", "episode", ["strategy", "source"])
    singles = {name: points[name][["b", "c"]] for name in ("supervised", "uiaug")}
    gain = mean_interval((singles["uiaug"] - singles["supervised"]).mean(axis=1).to_numpy())
    row = items(stocked)["table-strategies"].table.iloc[-1]
    assert (row["over supervised"], row["± over supervised"]) == pytest.approx((gain.mean, gain.ci95))
    assert row["pool over best"] == pytest.approx(
        points["uiaug"]["b+c"].mean() - singles["uiaug"].mean().max()
    )


def test_the_mean_row_of_ida_subtracts_when_targets_have_unequal_seeds(stocked):
    grid = {"sources": "c", "ida": True, **TINY}
    invent(stocked, Study(targets="a", **grid | {"seeds": 3}), Study(targets="b", **grid))
    table = items(stocked)["table-ida"].table.set_index("target").select_dtypes(float)
    mean, figures = table.loc["mean"], ["No-PT", "frozen", "with IDA", "ΔAcc", "IDA gain"]
    assert list(mean[figures]) == pytest.approx(list(table.loc[["a", "b"], figures].mean()))
    assert mean["ΔAcc"] == pytest.approx(mean["with IDA"] - mean["No-PT"])
    assert mean["IDA gain"] == pytest.approx(mean["with IDA"] - mean["frozen"])


@pytest.mark.slow
def test_a_report_replaces_only_an_earlier_report(stocked, cli, tmp_path):
    assert "no runs to report yet" in refusal(cli("report", "--out", tmp_path / "out"))
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    (tmp_path / "study.toml").write_text("mine")
    assert "is left alone" in refusal(cli("report", "--out", tmp_path))
    assert [cli("report", "--out", tmp_path / "out").exit_code for _ in range(2)] == [0, 0]
    assert (tmp_path / "study.toml").read_text() == "mine"


@given(st.text(st.characters(codec="ascii", categories=["L", "P", "S", "Zs"])))
def test_no_name_reaches_latex_as_markup(name):
    row = (
        writers.latex_tabular(Table.from_frame(pd.DataFrame({"name": [name], "x": [1.0]})))
        .splitlines()[4]
        .removesuffix(r" & $1.0$ \\")
    )
    assert not re.search(
        r"[\\{}$&#^_%~\[]", re.sub(r"\\texttt\{\\char34\}|\\text[a-z]+\{\}|\\[&%$#_{}]|\{[][*`']?\}", "", row)
    )
