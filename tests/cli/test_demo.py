"""How `demo` ends, on invented results."""

import re
import shlex

import numpy as np
import pytest
from pytest import approx

from fsl_tui.cli.study.demo import NEXT_STEPS
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.choices import Regime
from fsl_tui.study.demo import DEMO
from tests.helpers import arrays, write_folders
from tests.invented import invent

FIGURES = r"(\S+) points of accuracy on average \(95% interval (\S+) to (\S+);"


def invent_demo(lab, *percents, **options):
    """With these accuracies for ID-PT, OOD-PT, Untrained and No-PT, give or take 2 points in an episode."""
    levels = dict(zip((Regime.ID_PT, Regime.OOD_PT, Regime.UNTRAINED, Regime.NO_PT), percents, strict=True))
    regimes = {new.job_key: new.run.regime for new in lab.plan(DEMO).graph.runs}

    def accuracies(spec):
        noise = Stream.named(spec.key).integers([0], (spec.episodes.count // 2,), 3)[0]
        return (levels[regimes[spec.key]] + np.outer(noise, [1, -1]).ravel()) / 100

    invent(lab, DEMO, accuracies=accuracies, **options)


def ending(result):
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split("What the demo found")[1].split())


@pytest.fixture
def closed_dashboard(monkeypatch):
    monkeypatch.setattr("fsl_tui.cli.study.demo.has_terminal", lambda: True)
    monkeypatch.setattr("fsl_tui.tui.app.Dashboard.run", lambda self: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("percents", "verdicts", "lesson"),
    [
        ((80, 65, 60, 75), ["better than", "better than", "worse than"], "here they promise too much"),
        ((50, 70, 80, 60), ["worse than", "worse than", "better than"], "here they don't promise too much"),
        ((70, 70, 70, 70), ["not clearly different from"] * 3, "doesn't show whether"),
    ],
)
def test_the_findings_follow_the_stored_results(lab, cli, percents, verdicts, lesson):
    invent_demo(lab, *percents)
    said = ending(cli("demo", "--no-ui"))
    assert re.findall("was (better than|worse than|not clearly different from)", said) == verdicts
    commands, others, untrained, no_pt = percents
    figures = np.array(re.findall(FIGURES, said), float)
    assert figures[:, 0] == approx([commands - others, others - untrained, others - no_pt], abs=0.06)
    assert (figures[:, 1] < figures[:, 0]).all() and (figures[:, 0] < figures[:, 2]).all()
    assert lesson in said and ("negative cell" in said) == (others < no_pt)
    assert (
        "4 small datasets, 2 of them" in said
        and f"only {DEMO.pretrain_episodes} episodes" in said
        and "3 seeds" in said
    )


def test_the_range_of_the_datasets_stands_beside_each_mean(lab, cli):
    invent(lab, DEMO)
    biases = [column.bias.mean for column in lab.reader.heatmap(lab.reader.grids()[0]).columns.values()]
    first = ending(cli("demo", "--no-ui")).split(" 2. ")[0]
    assert min(biases) < max(biases) and f"datasets {min(biases):+.1f} to {max(biases):+.1f}" in first


@pytest.mark.slow
def test_other_runs_in_the_workspace_change_no_finding(lab, cli):
    invent_demo(lab, 80, 65, 60, 75)
    before = ending(cli("demo", "--no-ui"))
    invent(lab, DEMO.model_copy(update={"targets": ("digits", "textures"), "seeds": 4}))
    assert ending(cli("demo", "--no-ui")) == before


@pytest.mark.slow
def test_closing_the_dashboard_gives_the_same_ending(lab, cli, closed_dashboard):
    invent_demo(lab, 80, 65, 60, 75)
    assert ending(cli("demo")) == ending(cli("demo", "--no-ui"))


@pytest.mark.slow
def test_an_unfinished_demo_claims_nothing_and_still_says_what_to_try(lab, cli, closed_dashboard):
    invent_demo(lab, 80, 65, 60, 75, failing=lambda spec: spec.kind == "adapt")
    said = ending(cli("demo"))
    assert "Nothing yet: 60 of its 72 runs" in said and "points" not in said and "fsl-tui fit" in said


@pytest.mark.slow
def test_the_next_steps_work(lab, cli, project):
    invent_demo(lab, 80, 65, 60, 75)
    for folder in ("examples", "new"):
        write_folders(project / folder, arrays(classes=2), 3)
    # The flags that are added only keep the commands short.
    shortened = {"enqueue": ["--dry-run"], "report": ["--help"], "fit": ["--no-dino"]}
    for command in (command for commands in NEXT_STEPS.values() for command in commands):
        _, *words = shlex.split(command)
        result = cli(*words, *shortened.get(words[0], []))
        assert result.exit_code == 0, result.output
