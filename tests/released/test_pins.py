"""Today's code against what 0.1.0 wrote. Never make the pins anew: a corrected figure is excused by name."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from pytest import approx
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fsl_tui import FewShotClassifier, Lab
from tests.released import pins

# The report's corrected figures, by table, row and column.
# tests/results/test_sources.py holds each to its definition.
CORRECTED = {
    ("table-strategies", "supervised", "best source"): "0.1.0 chose it afresh in each seed",
    ("table-strategies", "uiaug", "best source"): "likewise",
    (
        "figure-1c",
        "OOD-PT",
        "best",
    ): "0.1.0 chose one source for all networks, unlike its heatmaps and claims",
    ("figure-1c", "OOD-PT", "worst"): "likewise",
    ("figure-1c", "No-PT", "accuracy"): "0.1.0 took it from other episodes than the bars beside it",
}
# Its marks and its margin have changed. A test of its own holds its numbers to the pin.
REDRAWN = "heatmap --arch proto --strategy supervised --intervals"
# By job: the accuracy that 0.1.0 itself gives with that processor's rounding. The pin has 4 of 9.
ON_A_XEON = {"7d13271f2eae66d1621f624aa963f94e": 3 / 9}


def pinned(name):
    return json.loads((pins.PINS / f"{name}.json").read_text(encoding="utf-8"))


@pytest.fixture
def stocked(lab, tmp_path):
    return pins.stock(lab, tmp_path)


@pytest.fixture
def grid(home):
    shutil.unpack_archive(pins.PINS / "grid.tar.xz", home, filter="data")
    return home


def test_studies_give_the_same_jobs_and_runs(stocked):
    assert pins.keys(stocked) == pinned("keys")


def test_the_test_episodes_are_the_same(stocked):
    assert pins.episodes(stocked) == pinned("episodes")


def test_training_gives_the_same_checkpoints_and_results(stocked):
    """The margins are for another processor's rounding."""
    then, now = pinned("training"), pins.training(stocked)
    assert now["checkpoints"] == {
        key: {name: [shape, approx(length, rel=0.01, abs=0.01)] for name, (shape, length) in tensors.items()}
        for key, tensors in then["checkpoints"].items()
    }
    assert now["losses"] == approx(then["losses"], rel=0.02)
    same = {key: own for key, own in ON_A_XEON.items() if now["accuracies"][key] == approx(own)}
    assert now["accuracies"] == approx(then["accuracies"] | same, abs=0.1)
    # A barely trained network's few answers are close calls.
    assert np.mean([abs(now["accuracies"][key] - own) for key, own in then["accuracies"].items()]) < 0.03
    assert np.mean([now["accuracies"][key] == value for key, value in then["accuracies"].items()]) > 0.6


def test_its_studies_are_cached_and_add_no_run(grid):
    with Lab() as lab:
        before = len(lab.results())
        plan = lab.enqueue(*pins.STORED).plan
        assert plan.count("cached") == len(plan.jobs) > 100
        assert len(lab.results()) == before


@pytest.mark.parametrize("command", [command for command in pins.COMMANDS if command != REDRAWN])
def test_a_command_prints_what_it_did(command, grid):
    then, now = pinned("printed")[command], pins.printed(grid, command)
    assert then
    if isinstance(then, str):
        assert now == then
    else:  # rows may gain keys
        if command.startswith("claims"):  # 5e is new, and 5a needed runs of UCKM too, which it doesn't use
            assert [row["verdict"] for row in then if row["claim"] == "5a"] == ["not run"]
            then, now = ([row for row in rows if row["claim"] not in ("5a", "5e")] for rows in (then, now))
        for old, row in zip(then, now, strict=True):
            if "test_queries" in old:  # it gave what was asked for, but a class of four images has only two
                assert (old["test_queries"], row["test_queries"]) == (3, 2)
                row["test_queries"] = row["test_queries_asked"]
            if old.get("seed_sd") is not None and "low" in old:  # a claim's interval left the seeds out
                assert row["low"] <= old["low"] + 1e-9 and old["high"] - 1e-9 <= row["high"]
                assert row["verdict"] in (old["verdict"], "can't tell")
                row |= {key: old[key] for key in ("low", "high", "verdict")}
            if old.get("seeds") == 2:  # its interval left the seeds out, and now has another name
                assert row["ci95"] >= row["episode_ci95"]
                # The seeds' episodes now count together, so t falls, at most from 4.30 to 2.78.
                assert 0.64 * old["ci95"] <= row["episode_ci95"] <= old["ci95"] + 1e-9
                row["ci95"] = old["ci95"]
        assert [{key: row[key] for key in old} for old, row in zip(then, now, strict=True)] == [
            approx(old) for old in then
        ]


def test_the_printed_heatmap_has_the_same_numbers(grid):
    def numbers(text):
        """By a row's label. The intervals, which now count the seeds, are held to the JSON's pins."""
        header, *lines = text.partition("source \\ target")[2].partition("\n\n")[0].splitlines()
        found, targets = {}, header.split()
        for line in lines:
            figures = list(map(float, re.findall(r"(?<![±\d])[-+]?\d+\.\d\b", line)))
            if len(figures) == len(targets):  # the columns may be in another order
                figures = [figure for _, figure in sorted(zip(targets, figures, strict=True))]
            found.setdefault(line[: len("Optimistic bias")].strip(), figures)
        return found

    then, now = numbers(pinned("printed")[REDRAWN]), numbers(pins.printed(grid, REDRAWN))
    for label in ("a", "b", "c", "d", "b+c+d", "Mean OOD-PT", "Optimistic bias"):
        assert now[label] == then[label] != [], label
    assert now["Untrained"] == then["Untrained, %"]
    leads = np.subtract(now["No-PT"], now["Untrained"])
    assert leads == approx(then["No-PT offset"], abs=0.11)


def test_the_reports_tables_hold_the_same_figures(grid, tmp_path):
    def cells(name, table):
        headings = next(csv.reader(then[name].splitlines()))  # a table may gain columns
        return [
            {
                column: cell
                for column, cell in row.items()
                if column in headings
                and (name, [*row.values()][1], column) not in CORRECTED
                and not column.startswith("±")  # 0.1.0 left the seeds out
            }
            for row in csv.DictReader(table.splitlines())
        ]

    then, now = pinned("reported"), pins.reported(grid, tmp_path / "report")
    assert len(then) > 5
    for name, table in then.items():
        assert cells(name, now[name]) == cells(name, table), name


def test_a_model_with_dinov2_gives_the_same_answers(dino, tmp_path):
    part = pins.PINS / "dino.model-part"
    with safe_open(part, "pt") as file:
        published = {f"dino/{name}": tensor.contiguous() for name, tensor in dino.items()}
        save_file(published | load_file(part), tmp_path / "dino.model", file.metadata())
    then, model = pinned("dino"), FewShotClassifier.load(tmp_path / "dino.model")
    assert model.weights_ == then["weights"] and model.weights_["DINOv2"] > 0.3
    assert model.predict_proba(pins.dino_images()) == approx(np.array(then["probabilities"]), abs=1e-4)
