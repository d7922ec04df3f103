"""What `enqueue --wait` and `heatmap` say around the cells."""

import shlex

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


def test_the_offered_command_runs_no_pt_on_more_episodes_and_nothing_else(stocked, cli):
    invent(stocked, Study(targets=["a", "b"], sources=["b", "c"], **TINY))
    _, *arguments, _ = shlex.split(cli("heatmap").stderr.splitlines()[-1])
    jobs = records(cli(*arguments, "--dry-run", "--format", "json"))
    assert [job["job"][:5] for job in jobs if job["state"] != "cached"] == ["No-PT"] * 2

    cli(*arguments)
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert cli("heatmap").stderr.startswith("There is more")  # No-PT now has every episode
    assert "--setting 2 has No-PT on 12 episodes." in cli("heatmap", "--setting", 1).stderr


def test_with_two_seeds_the_offered_command_adds_a_third(stocked, cli):
    invent(stocked, Study(targets="a", sources=["b", "c"], name="mine", **TINY | {"seeds": 2}))
    said = cli("heatmap", "--name", "mine").stderr
    assert "two seeds say little" in said
    cli(*shlex.split(said.splitlines()[-1])[1:-1])
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert {row["seeds"] for row in records(cli("heatmap", "--name", "mine", "--format", "json"))} == {3}


def test_no_command_is_offered_that_would_run_code_that_isnt_allowed(stocked, cli, tmp_path, monkeypatch):
    invent(stocked, Study(targets="a", sources=["b", "c"], heads=f"{write_parts(tmp_path)}:score", **TINY))
    assert "--adapt-episodes 12" in cli("heatmap").stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    said = cli("heatmap").stderr
    assert "can't be queued here" in said and "--adapt-episodes" not in said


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
    invent(stocked, Study(targets="a", sources=["b", "c"], **TINY | {"seeds": 2, "shots": [1, 2]}))
    assert "In the first heatmap, a cell's" in cli("heatmap", "--all").stderr
    assert "A cell's" in cli("heatmap").stderr
