"""`claims` on other learners than the paper's, with invented results."""

import shlex
from dataclasses import replace

import pytest
from pytest import approx

from fsl_tui import Study
from fsl_tui.core.specs.choices import SELF
from fsl_tui.study.claims import paper
from fsl_tui.study.results.reader import ResultReader
from tests.helpers import TINY, drain, records, refusal
from tests.invented import invent
from tests.networks import save_dinov2

pytestmark = pytest.mark.slow

GRID = {"targets": list("abc"), "sources": list("abc"), **TINY}
SLOWER = "proto[learning_rate=0.0001]"


def claims(cli, *options):
    return {row["claim"]: row for row in records(cli("claims", "--format", "json", *options))}


def mean_gain(lab, arch, regime="ood_pt", strategy="supervised"):
    runs = lab.gains()
    return runs[(runs.arch == arch) & (runs.regime == regime) & (runs.strategy == strategy)].delta_acc.mean()


@pytest.fixture
def tiny(tmp_path, inline_trials, float32):
    return str(save_dinov2(tmp_path / "tiny", num_hidden_layers=2))


@pytest.fixture
def published(stocked, tiny):
    invent(stocked, Study(backbones=tiny, heads="ridge", **GRID))
    return stocked


def test_the_papers_networks_are_the_default_and_the_offered_command_reports_another(stocked, cli):
    invent(stocked, Study(sets={"learning_rate": [1e-3, 1e-4]}, name="two rates", **GRID))
    assert claims(cli)["2a"]["ours"] == approx(mean_gain(stocked, "proto"))
    offered = cli("claims", "--name", "two rates").stderr.split("Choose one with --arch, as in `")[1]
    options = shlex.split(offered.split("`")[0])[2:]
    assert options == ["--name", "two rates", "--arch", SLOWER]
    found = claims(cli, *options)
    assert found["2a"]["ours"] == approx(mean_gain(stocked, SLOWER))
    assert not {"3a", "6a", "7a"} & found.keys()  # they need the paper's networks


def test_filters_choose_the_matching_learner_with_the_most_results(stocked, cli):
    invent(stocked, Study(**GRID), Study(backbones="resnet12", heads="ridge", **GRID))
    invent(stocked, Study(backbones="resnet12", **GRID | {"targets": "a"}))
    for options, arch in {
        "--backbone resnet12": "proto/ridge@resnet12",
        "--head ridge": "proto/ridge@resnet12",
        "--backbone resnet12 --head own": "proto@resnet12",
        "--arch proto@resnet12": "proto@resnet12",
        "--head own": "proto",
    }.items():
        assert claims(cli, *options.split())["2a"]["ours"] == approx(mean_gain(stocked, arch)), options
    assert "There are runs of proto, " in refusal(cli("claims", "--arch", "matching"))
    assert "No run has --head 'rigde'" in refusal(cli("claims", "--head", "rigde"))


def test_the_only_learner_is_used_and_named_and_its_untrained_run_is_frozen(published, cli):
    result, arch = cli("claims"), published.reader.grids()[0].arch
    assert f"tested on {arch}." in result.stderr and "also runs" not in result.stderr
    assert "Frozen" in result.stdout and "Untrained" not in result.stdout and "pixels" not in result.stdout
    bias = mean_gain(published, arch, "id_pt") - mean_gain(published, arch)
    assert claims(cli)["1a"]["ours"] == approx(bias)


@pytest.mark.parametrize(
    ("strategy", "claim", "sign"), [("uiaug", "5a", 1), ("uckm", "5b", -1), ("contrastive", "5e", 1)]
)
def test_one_label_free_strategy_is_enough_for_its_claim(stocked, cli, strategy, claim, sign):
    invent(stocked, Study(heads="ridge", strategies=["supervised", strategy], **GRID))
    found = {name: row["ours"] for name, row in claims(cli).items() if name[0] == "5" and row["covers"]}
    gain = mean_gain(stocked, "proto/ridge", strategy=strategy) - mean_gain(stocked, "proto/ridge")
    assert found == {claim: approx(sign * gain)}


def test_a_published_networks_gap_is_that_of_the_default_method_beside_its_baselines(
    published, cli, monkeypatch
):
    assert claims(cli)["6f"]["verdict"] == "not run" and "lacks checkpoints" in cli("claims").stderr
    gaps = {
        "probe": {"a": [0, 1], "b": [2, 9], "c": [0, 0]},
        "brightness": {"a": [4, 4], "b": [3, 3], "c": [5, 5]},
    }
    (grid,) = published.reader.grids()
    asked = {(grid.learner, grid.setting): gaps}
    monkeypatch.setattr(paper, "selection_gaps", lambda _, learner, setting, notify: asked[learner, setting])
    found = claims(cli)
    assert [found[claim]["ours"] for claim in ("6f", "6g")] == [0.5, 2]
    assert found["6g"]["measure"] == "brightness − probe" and "6a" not in found


def test_a_trained_published_network_has_its_bias_label_free_gain_and_gap(stocked, tiny, cli):
    stocked.enqueue(Study(backbones=tiny, strategies=["supervised", "uiaug"], **GRID))
    drain(stocked)
    tested = {claim for claim, row in claims(cli).items() if row["ours"] is not None}
    assert tested == {"1a", "2a", "2c", "5a", "6f", "6g", "6h", "6i"}


def test_a_study_without_sources_is_told_to_add_them(stocked, cli):
    invent(stocked, Study(targets="a", published="pixels", **TINY))
    assert "--all-sources" in refusal(cli("claims"))


def test_a_targets_own_images_belong_to_no_claim(stocked, cli, monkeypatch):
    invent(stocked, Study(**GRID))
    before, runs = claims(cli), stocked.reader.runs()
    own = [
        replace(run, key=replace(run.key, source=replace(run.key.target, names=(SELF,))))
        for run in runs
        if run.key.regime == "id_pt"
    ]
    monkeypatch.setattr(ResultReader, "runs", lambda _: [*runs, *own])
    assert claims(cli) == before
