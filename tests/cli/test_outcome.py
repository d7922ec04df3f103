"""What `enqueue --wait` and `heatmap` say around the cells."""

import shlex

import numpy as np
from pytest import approx

from fsl_tui import Study
from fsl_tui.study.results.budgets import by_budget
from fsl_tui.study.results.learner_table import learner_table
from tests.helpers import TINY, TINY_FLAGS, records
from tests.invented import invent
from tests.learners import write_parts


def test_several_heads_end_with_one_heatmap_and_a_comparison_by_accuracy(stocked, cli):
    heads = ["ridge", "simpleshot"]
    invent(stocked, Study(targets="a", all_sources=True, heads=heads, published="pixels", **TINY))
    invent(stocked, Study(targets="a", all_sources=True, heads="logistic", **TINY))
    flags = ["--head", "ridge", "--head", "simpleshot", "--published", "pixels", *TINY_FLAGS]
    printed = cli("enqueue", "--target", "a", "--all-sources", *flags, "--wait").stdout
    heatmap, comparison = printed.split("Accuracy, in percent")
    assert heatmap.count("source \\ target") == 1 and "logistic" not in printed
    assert max(len(line.rstrip()) for line in heatmap.splitlines()) <= 80
    means = 100 * stocked.results().groupby(["head", "regime"]).accuracy.mean()
    table = learner_table(by_budget(stocked.reader.runs(), stocked.reader.accuracies)[0][0]).table.set_index(
        "learner"
    )
    for head in heads:
        (row,) = (line.split() for line in comparison.splitlines() if line.startswith(f"proto/{head}"))
        shown = [f"{means[head, regime]:.1f}" for regime in ("untrained", "id_pt", "ood_pt", "published")]
        assert [row[1], row[3], row[4], row[-1]] == shown
        assert table.loc[f"proto/{head}", "published@pixels"] == approx(means[head, "published"])


def test_the_offered_race_reuses_every_run_and_ends_with_its_answer(stocked, cli):
    def accuracies(spec):
        level = (
            0.8 if spec.pretrain and spec.pretrain.sources == (stocked.data.get("b").info.content,) else 0.4
        )
        return np.random.default_rng(spec.episodes.seed + round(10 * level)).normal(
            level, 0.05, spec.episodes.count
        )

    invent(
        stocked, study := Study(targets="a", sources=["b", "c"], name="mine", **TINY), accuracies=accuracies
    )
    _, *arguments, _ = shlex.split(cli("heatmap", "--name", "mine").stderr.splitlines()[-1])
    jobs = records(cli(*arguments, "--dry-run", "--format", "json"))
    assert [job["kind"] for job in jobs if job["state"] != "cached"] == ["race"]

    assert "up to 100 seeds" in cli(*arguments).stderr
    invent(stocked, study, accuracies=accuracies)
    assert {row["seeds"] for row in records(cli("heatmap", "--name", "mine", "--format", "json"))} == {3}
    assert "--until" not in cli("heatmap", "--name", "mine").stderr
    assert "1 of 1 target decided" in (said := cli("status").stderr) and "a: b, after" in said


def test_no_command_is_offered_that_would_run_code_that_isnt_allowed(stocked, cli, tmp_path, monkeypatch):
    invent(stocked, Study(targets="a", sources=["b", "c"], heads=f"{write_parts(tmp_path)}:score", **TINY))
    assert "--until best" in cli("heatmap").stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    assert "enqueue" not in cli("heatmap").stderr


def test_published_rows_alone_have_a_heatmap_and_a_report(stocked, cli, tmp_path):
    invent(stocked, Study(targets="a", published="pixels", **TINY))
    accuracy = 100 * stocked.results().accuracy.item()
    for command in (
        ["heatmap"],
        ["enqueue", "--target", "a", "--published", "pixels", *TINY_FLAGS, "--wait"],
    ):
        assert any(
            "pixels" in line and f"{accuracy:.1f}" in line for line in cli(*command).stdout.splitlines()
        )
    assert [cell["arch"] for cell in records(cli("heatmap", "--format", "json"))] == ["published@pixels"]
    assert cli("report", "--out", tmp_path / "report").exit_code == 0


def test_among_several_heatmaps_the_offer_says_which_it_is_for(stocked, cli):
    invent(stocked, Study(targets="a", sources=["b", "c"], **TINY | {"shots": [1, 2]}))
    assert "each best source of the first heatmap is" in cli("heatmap", "--all").stderr
    assert "each best source is" in cli("heatmap").stderr
