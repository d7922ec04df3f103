import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fsl_tui import Study
from tests.helpers import TINY, write_pack
from tests.invented import invent

LEVELS = {None: 0.5, "ridge": 0.7, "logistic": 0.699}


def levels(spec):
    """Seeds differ by far more than the heads do, so only a paired test can tell the heads apart."""
    noise = np.random.default_rng(int(spec.key[:8], 16)).normal(0, 0.02, spec.episodes.count)
    return LEVELS.get(spec.head, 0.3) - 0.1 * spec.episodes.seed + noise


@pytest.fixture
def heads(prepared):
    grid = {"targets": ["a", "b"], "sources": ["a", "b", "c"], "heads": ["own", "ridge", "logistic"]}
    return prepared(Study(**grid, **TINY | {"seeds": 3, "shots": [1, 2]}), levels)


def marked(lab, **filters):
    cells = lab.table(**filters)
    return cells.query("best == 1").arch.tolist(), cells.query("tied == 1").arch.tolist()


@pytest.mark.slow
def test_a_cell_is_the_mean_over_sources_with_an_interval_over_seeds(heads):
    runs = heads.results().query("regime == 'ood_pt' and arch == 'proto' and k_shot == 2")
    means = runs.groupby(["target", "seed"]).accuracy.mean().unstack()
    cells = heads.table().query("arch == 'proto' and k_shot == 2").set_index("target")
    for target, values in (("a", means.loc["a"]), ("b", means.loc["b"]), ("mean", means.mean())):
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert (cells.accuracy[target], cells.ci95[target]) == approx((values.mean(), (high - low) / 2))


def test_the_best_and_its_ties_are_marked(heads):
    cells = heads.table()
    for _, column in cells.groupby(["target", "k_shot"]):
        assert sorted(column.query("best + tied == 1").arch) == ["proto/logistic", "proto/ridge"]
        assert column.query("best == 1").accuracy.item() == column.accuracy.max()
        assert column.ci95.min() > 0.2  # so the three intervals overlap


def test_a_row_that_another_beats_is_no_tie_however_unsteady_the_best_is(stocked):
    def unsteady(spec):
        level = {"ridge": 0.6 + 0.15 * spec.episodes.seed, "logistic": 0.6}.get(spec.head, 0.5)
        return level + np.linspace(0, 0.01, spec.episodes.count)

    study = Study(targets="a", sources="b", heads=["own", "ridge", "logistic"], **TINY | {"seeds": 3})
    invent(stocked, study, accuracies=unsteady)
    assert stocked.compare("proto", "proto/ridge").verdict.iloc[-1] == "open"
    assert marked(stocked) == (["proto/ridge"], ["proto/logistic"])


def test_no_row_is_tied_below_one_that_is_beaten(stocked):
    def levels(spec):
        level = {"ridge": 0.6, "logistic": 0.56}.get(spec.head, 0.25 + 0.15 * spec.episodes.seed)
        return level + np.linspace(0, 0.01, spec.episodes.count)

    study = Study(targets="a", sources="b", heads=["own", "ridge", "logistic"], **TINY | {"seeds": 3})
    invent(stocked, study, accuracies=levels)
    assert stocked.compare("proto", "proto/ridge").verdict.iloc[-1] == "open"
    assert marked(stocked) == (["proto/ridge"], [])


def test_one_seed_makes_no_row_best_or_tied(heads, cli):
    assert marked(heads, seeds=0) == ([], [])
    assert "no best until" in " ".join(cli("table", "--seed", 0).stdout.split())
    ahead = Study(targets="a", sources=["b", "c"], heads="simpleshot", **TINY)
    invent(heads, ahead, accuracies=lambda spec: np.full(spec.episodes.count, 0.9))
    assert marked(heads, targets="a", shots=2) == ([], [])


def test_frozen_is_another_word_for_untrained(heads, cli):
    frozen = cli("table", "--regime", "frozen")
    assert "proto:untrained" in frozen.stdout and frozen.stdout == cli("table", "--regime=untrained").stdout
    assert heads.table(regimes="frozen").equals(heads.table(regimes="untrained"))


def test_the_caption_says_that_no_pt_has_its_own_episodes(heads, cli):
    words = "No-PT has only the first episodes"
    assert words in " ".join(cli("table", "proto", "proto:no_pt").stdout.split())
    assert words not in " ".join(cli("table").stdout.split())


def test_a_wide_table_stays_in_one_piece_with_a_label(heads, cli, tmp_path):
    cli("table", "--out", tmp_path / "my results.tex", "--label", "proto/ridge=Ours (k=3)")
    printed = (tmp_path / "my results.tex").read_text()
    assert printed.count(r"\begin{tabular}") == 1 and r"\resizebox" in printed
    assert r"\label{tab:my-results}" in printed and "\nOurs (k=3) & " in printed


def test_a_row_with_fewer_seeds_is_marked_and_its_lucky_seed_doesnt_win(heads, cli):
    def lucky(spec):
        return np.full(spec.episodes.count, 0.65)

    invent(heads, Study(targets="a", sources=["b", "c"], heads="simpleshot", **TINY), accuracies=lucky)
    column = heads.table(targets="a", shots=2).set_index("arch")
    assert column.accuracy.idxmax() == "proto/simpleshot"
    assert column.loc["proto/simpleshot", ["complete", "best", "tied"]].tolist() == [0, 0, 0]
    assert "~65.0" in cli("table").stdout


def test_regimes_and_budgets_are_not_mixed_unasked(heads, cli):
    invent(heads, Study(targets="a", sources="b", heads="simpleshot", **TINY | {"pretrain_episodes": 8}))
    result = cli("table")
    assert "simpleshot" not in result.stdout and "--setting 3" in result.stderr and "id_pt" in result.stderr
    assert heads.table(setting_id=3).method.tolist() == ["proto/simpleshot"]
    assert set(heads.table(regimes="id_pt").method) == {
        f"proto{h}:id_pt" for h in ("", "/ridge", "/logistic")
    }
    refused = cli("table", "proto", "proto/simpleshot")
    assert refused.exit_code == 2 and "proto/simpleshot:setting=3" in refused.stderr
    rows = ["proto/simpleshot:setting=3", "proto:untrained", "proto"]
    assert heads.table(*rows).method.unique().tolist() == rows


def test_every_format_has_the_same_figures(heads, cli, tmp_path):
    cell = heads.table().query("best == 1 and target == 'b' and k_shot == 1").iloc[0]
    mean, width = f"{100 * cell.accuracy:.1f}", f"{100 * cell.ci95:.1f}"
    assert f"{mean} ± {width}▲" in cli("table", "--format", "text").stdout
    assert f"**{mean} ± {width}**" in cli("table", "--format", "markdown").stdout
    assert rf"\textbf{{{mean} $\pm$ {width}}}" in cli("table", "--format", "latex").stdout
    assert cli("table", "--out", tmp_path / "t.csv").exit_code == 0
    rows = csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text(encoding="utf-8-sig")))
    row = next(row for row in rows if row["method"] == cell.method)
    assert (float(row["b 3-way 1-shot"]), row["b 3-way 1-shot best"]) == (approx(100 * cell.accuracy), "1")


def test_a_tie_is_underlined_and_not_bold(heads, cli):
    cell = heads.table().query("tied == 1").iloc[0]
    mean, width = f"{100 * cell.accuracy:.1f}", f"{100 * cell.ci95:.1f}"
    assert f"{mean} ± {width}△" in cli("table").stdout
    assert f"| <ins>{mean} ± {width}</ins> |" in cli("table", "--format", "markdown").stdout
    assert rf"& \underline{{{mean} $\pm$ {width}}}" in cli("table", "--format", "latex").stdout


def test_print_has_display_names_and_labels(heads, cli):
    printed = cli("table", "--format", "latex", "--label", "proto/ridge=Ours").stdout
    assert all(f"\n{name} & " in printed for name in ("ProtoNet", "ProtoNet + logistic", "Ours"))
    assert r"\multicolumn{2}{c}{a}" in printed and "1-shot & 2-shot" in printed
    assert "no row" in cli("table", "proto", "--label", "proto/ridge=Ours").stderr


def test_a_narrow_terminal_cuts_no_figure(heads, cli, monkeypatch):
    from rich.console import Console

    monkeypatch.setattr("fsl_tui.cli.study.table.console", lambda: Console(width=50))
    lines = cli("table").stdout.splitlines()
    assert max(map(len, lines)) <= 50 and "".join(lines).count("±") == len(heads.table())


@pytest.mark.parametrize("out", ["t.pdf", "."])
def test_a_bad_out_is_refused(heads, cli, project, out):
    assert cli("table", "--out", out).exit_code == 2 and not list(project.iterdir())


def test_users_names_stay_text(stocked, cli, tmp_path):
    stocked.data.add(write_pack(tmp_path / "odd.npz", seed=9), "my_set")
    invent(stocked, Study(targets="my_set", sources="b", heads=["own", "alpha-tim"], **TINY))
    label = ("--label", "proto=*a|b* & 100% \\input{x} <b>")
    markdown = cli("table", "--format", "markdown", *label).stdout
    assert r"| \*a\|b\* \& 100% \\input{x} \<b\> |" in markdown
    assert "'@x" in cli("table", "--format", "csv", "--label", "proto=@x").stdout
    tables = [
        cli(*words, "--format", "latex").stdout
        for words in (["table", *label], ["compare", "proto", "proto/alpha-tim"])
    ]
    assert all(own.isascii() and r"my\_set" in own for own in tables) and r"\input" not in tables[0]
    if shutil.which("pdflatex"):
        page = (
            r"\documentclass{article}\usepackage{booktabs}\begin{document}"
            + "".join(tables)
            + r"\end{document}"
        )
        (tmp_path / "page.tex").write_text(page)
        subprocess.run(
            ["pdflatex", "-halt-on-error", "page.tex"], cwd=tmp_path, check=True, capture_output=True
        )


def test_an_empty_workspace_says_so(cli):
    assert "no runs yet" in cli("table").stderr and cli("compare", "proto", "matching").exit_code == 2
