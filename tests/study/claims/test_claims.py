"""`claims`, on invented results. Each figure is worked out again from the SQL views."""

import re
import shutil
from statistics import fmean, median

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.neighbors import NearestCentroid

from fsl_tui import Lab, Study
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import MATCHING, POSITIVE, ClaimResult, Interval
from tests.helpers import TINY, drain, records, refusal, write_pack
from tests.invented import invent, invent_calibration

ALL = ["cifar_fs", "egyptian", "greek", "miniimagenet", "strokes"]
FEW = ["cifar_fs", "greek"]
BUDGET = {
    "pretrain_episodes": 4,
    "test_episodes": 12,
    "adapt_episodes": 3,
    "adapt_steps": 3,
    "test_queries": 2,
    "seeds": 1,
}
STAND_IN = ["--stand-in", "strokes=TKH"]


@pytest.fixture(scope="module")
def replicated_once(tmp_path_factory):
    """In the shape of data/studies/replication.toml."""
    folder = tmp_path_factory.mktemp("claims")
    with pytest.MonkeyPatch.context() as patch, Lab(folder / "workspace") as lab:
        patch.setenv("FSL_TUI_WORKERS", "0")
        for seed, name in enumerate(ALL):
            classes = {"greek": 110, "cifar_fs": 100}.get(name, 12)
            lab.data.add(write_pack(folder / "pack.npz", seed=seed, classes=classes, per_class=11), name)
        whole, few = ({"targets": names, "sources": names, **BUDGET} for names in (ALL, FEW))
        invent(
            lab,
            Study(strategies=["supervised", "uiaug", "uckm"], **whole | {"seeds": 2}),
            Study(archs=["matching", "relation"], **few),
            Study(ways=20, **few),
            Study(strategies="uckm", clusters=[5, 20, 155], **few | {"targets": ALL}),
            Study(shots=[1, 10], ida=True, **few | {"adapt_episodes": 2}),
            Study(ida=True, **whole | {"seeds": 2, "adapt_episodes": 2}),
        )
        calibration = invent_calibration(lab, lab.reader.grids()[-1])
    return folder / "workspace", calibration


@pytest.fixture
def replicated(replicated_once, home):
    shutil.copytree(replicated_once[0], home)
    with Lab() as lab:
        yield lab


def claims(cli, *options):
    return {row["claim"]: row for row in records(cli("claims", "--format", "json", *options))}


def figures(row):
    return row["ours"], row["low"], row["high"]


def over_targets(values, seed_sd=None):
    """With the spread of two seeds, the variances add as in Welch's test."""
    width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    if seed_sd:
        seeds = seed_sd * np.array([-1, 1]) / 2**0.5
        low, high = stats.ttest_ind(values, seeds, equal_var=False).confidence_interval()
        width = max(width, (high - low) / 2)
    return approx((values.mean(), values.mean() - width, values.mean() + width))


@pytest.mark.slow
def test_every_claim_is_measured_on_the_runs_that_are_its_own(replicated, cli):
    found, stored = claims(cli, *STAND_IN), replicated.gains()

    def level(column, runs, **having):
        usual = {"regime": "ood_pt", "strategy": "supervised", "arch": "proto", "n_way": 5, "k_shot": 5}
        for field, value in (usual | {"ida": 0, "adapt_episodes": 3, "clusters_asked": 0} | having).items():
            runs = runs[runs[field].fillna(0) == value]
        return runs.groupby("target")[column].mean()

    def delta(runs=stored, **having):
        return level("delta_acc", runs, **having)

    def ida(runs=stored, **having):
        return level("ida_gain", runs, ida=1, adapt_episodes=2, **having)

    few = stored.query("target in @FEW and source in @FEW and seed == 0")
    swept = {k: {"strategy": "uckm", "clusters_asked": k} for k in (5, 20, 155)}
    large = stored.query("source == 'greek'")
    bias = delta(regime="id_pt") - delta()
    expected = {
        "1a": bias,
        "2a": delta(),
        "2b": delta(ida=1, adapt_episodes=2),
        "2c": level("delta_acc_untrained", stored),
        "3a": delta(few) - delta(few, arch="matching"),
        "3b": delta(few) - delta(few, arch="relation"),
        "3c": delta(few) - delta(few, n_way=20),
        "4a": ida() - ida(regime="id_pt"),
        "4b": ida(few, k_shot=10) - ida(few, k_shot=1),
        "4c": ida(few, k_shot=10, regime="id_pt") - ida(few, k_shot=1, regime="id_pt"),
        "5a": delta(strategy="uiaug") - delta(),
        "5b": delta() - delta(strategy="uckm"),
        "5c": delta(large, **swept[155]) - delta(large, **swept[5]),
        "5d": delta(**swept[20]) - delta(**swept[5]),
    }
    for claim, values in expected.items():
        assert figures(found[claim]) == over_targets(values, found[claim]["seed_sd"]), claim
    assert (found["1a"]["agreeing"], found["1a"]["targets"]) == ((bias > 0).sum(), 5)
    by_seed = [delta(seed=seed).mean() for seed in (0, 1)]
    assert found["2a"]["seed_sd"] == approx(np.std(by_seed, ddof=1))
    natural = ["cifar_fs", "miniimagenet"]
    welch = stats.ttest_ind(bias.drop(natural), bias[natural], equal_var=False)
    assert figures(found["1b"])[1:] == approx(tuple(welch.confidence_interval()))
    assert [found[claim]["paper"] for claim in ("1a", "4a", "5c")] == [approx(9.66), approx(6.32), None]

    ours = level("accuracy", stored.query("target == 'greek'").assign(target=lambda runs: runs.source))
    theirs = [paper.GREEK["tkh" if source == "strokes" else source][0] for source in ours.index]
    assert found["7a"]["ours"] == approx(stats.spearmanr(ours, theirs).statistic)
    assert "not run" not in {row["verdict"] for row in found.values()}
    assert claims(cli)["7a"]["verdict"] == "not run"  # three sources are too few


def test_the_factor_meets_the_best_descriptor_in_hindsight(replicated, replicated_once, cli):
    found, c = claims(cli), replicated_once[1]
    gaps = {name: own.held_out for name, own in c.gaps.items()}
    best = min(c.correlations, key=lambda name: (median(gaps[name]), fmean(gaps[name])))
    assert found["6a"]["ours"] == approx(median(c.gaps["factor"].in_sample))
    assert found["6b"]["ours"] == approx(median(gaps["factor"]))
    assert figures(found["6d"]) == over_targets(np.subtract(gaps[best], gaps["factor"]).reshape(5, 3).mean(1))
    average = fmean(fmean(gaps[name]) for name in c.correlations)
    assert found["6e"]["ours"] == approx(average - fmean(gaps["factor"]))


@pytest.mark.slow
def test_raw_pixels_are_the_nearest_class_mean_on_the_same_episodes(replicated, cli, tmp_path):
    assert cli("claims", "--out", tmp_path / "out").exit_code == 0
    table = pd.read_csv(tmp_path / "out/claims-regimes.csv", index_col="target")
    data, right = replicated.data.images(replicated.data.get("greek")), []
    points = data.images.reshape(len(data.images), -1).astype(float)
    for seed in (0, 1):
        spec = TargetEpisodes(target=data.info.content, seed=seed, way=5, shot=5, queries=2, count=12)
        episodes = target_episodes(data, spec)
        for support, query in zip(
            episodes.support.reshape(12, -1), episodes.query.reshape(12, -1), strict=True
        ):
            model = NearestCentroid().fit(points[support], data.labels[support])
            right.append(model.score(points[query], data.labels[query]))
    assert table["raw pixels"]["greek"] == approx(100 * fmean(right), abs=1e-3)
    means, found = table.loc["mean"], pd.read_csv(tmp_path / "out/claims.csv", index_col="claim").ours
    for claim, baseline in (("2a", "No-PT"), ("2c", "Untrained"), ("2d", "raw pixels")):
        assert means["mean OOD-PT"] - means[baseline] == approx(found[claim], abs=1e-3)


def test_raw_pixels_are_scored_on_imbalanced_episodes_if_the_runs_are(lab, cli, tmp_path):
    for seed, name in enumerate("ab"):
        lab.data.add(write_pack(tmp_path / "pack.npz", seed=seed, noise=250), name)
    grid = {"targets": "a", "sets": {"imbalance": 0.5}, **TINY}
    invent(lab, Study(sources="b", **grid))
    lab.enqueue(Study(published="pixels", **grid))
    drain(lab)
    assert cli("claims", "--out", tmp_path / "out").exit_code == 0
    table = pd.read_csv(tmp_path / "out/claims-regimes.csv", index_col="target")
    stored = lab.results().query("regime == 'published'").accuracy.item()
    assert table["raw pixels"]["a"] == approx(100 * stored, abs=1e-3)


@pytest.mark.slow
def test_a_task_counts_once_however_many_sources_can_serve_it(lab, cli, tmp_path):
    for seed, (name, classes) in enumerate({"a": 100, "b": 100, "small": 12}.items()):
        lab.data.add(write_pack(tmp_path / "pack.npz", seed=seed, classes=classes), name)
    invent(lab, Study(targets=["a", "b"], sources=["a", "b", "small"], **TINY | {"ways": [3, 20]}))
    found = claims(cli, "--out", tmp_path)
    means = pd.read_csv(tmp_path / "claims-regimes.csv", index_col="target").loc["mean"]
    tasks = 100 * lab.gains().groupby(["regime", "target", "n_way"]).accuracy.mean()
    assert means["mean OOD-PT"] == approx(tasks["ood_pt"].mean(), abs=1e-3)
    assert found["1a"]["ours"] == approx(tasks["id_pt"].mean() - tasks["ood_pt"].mean())
    assert found["2d"]["ours"] == approx(means["mean OOD-PT"] - means["raw pixels"], abs=1e-3)


@pytest.mark.slow
def test_greeks_order_needs_only_its_own_column_and_takes_generated_stand_ins(stocked, cli, tmp_path):
    stocked.data.add(write_pack(tmp_path / "pack.npz", seed=9), "Greek")
    sources = {"a": "tkh", "b": "capitan", "c": "omniglot", "glyphs": "egyptian"}
    invent(stocked, Study(targets=list("abc"), sources=list("abc"), **BUDGET))
    invent(stocked, Study(targets="greek", sources=list(sources), **BUDGET | {"test_episodes": 9}))
    found = claims(cli, *(f"--stand-in={ours}={theirs}" for ours, theirs in sources.items()))
    assert found["7a"]["covers"].startswith("4 sources")


@pytest.mark.slow
def test_a_claim_without_its_runs_says_how_to_get_them(stocked, cli):
    assert "no runs to report yet" in refusal(cli("claims"))
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    result = cli("claims", "--format", "json")
    assert {row["verdict"] for row in records(result)} == {"not run"} and "still queued" in result.stderr
    invent(stocked, Study(targets="a", sources="b", **TINY))
    stocked.data.remove("a")
    result = cli("claims", "--format", "json")
    verdicts = {row["claim"]: row["verdict"] for row in records(result)}
    assert [verdicts[claim] for claim in ("1a", "2a", "2d")] == ["not run", "can't tell", "not run"]
    assert "--arch matching --arch relation" in result.stderr and "fsl-tui calibrate" in result.stderr
    named = ", ".join(re.findall(r"To test (.*?), a study", result.stderr)).split(", ")
    assert sorted(named) == [claim for claim, verdict in verdicts.items() if verdict == "not run"]


@pytest.mark.slow
def test_only_earlier_tables_are_replaced(stocked, cli, tmp_path):
    invent(stocked, Study(targets="a", sources="b", **TINY))
    assert [cli("claims", "--out", tmp_path).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "claims-greek.csv").write_text("mine")
    assert "is left alone" in refusal(cli("claims", "--out", tmp_path))
    assert (tmp_path / "claims-greek.csv").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "message"), [("a", "needs a dataset"), ("a=b", "tkh"), ("z=tkh", "'z'")])
def test_a_bad_stand_in_is_refused(stocked, cli, typed, message):
    assert message in refusal(cli("claims", "--stand-in", typed))


@pytest.mark.parametrize(
    ("low", "high", "claimed", "verdict"),
    [
        (0.1, 9, POSITIVE, "holds"),
        (0, 9, POSITIVE, "can't tell"),
        (-9, -0.1, POSITIVE, "doesn't hold"),
        (None, None, POSITIVE, "can't tell"),
        (-1.9, 1.9, MATCHING, "holds"),
        (-9, -1, MATCHING, "can't tell"),
        (2.1, 9, MATCHING, "doesn't hold"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, claimed, verdict):
    assert ClaimResult("1", "", value=Interval(0, low, high), claimed=claimed).verdict == verdict


@pytest.mark.slow
@given(st.floats(-9, 9), st.floats(0, 9), st.floats(0, 9), st.sampled_from([POSITIVE, MATCHING]))
def test_a_wider_interval_never_decides_more(centre, width, more, claimed):
    narrow, wide = (
        ClaimResult("1", "", value=Interval(centre, centre - w, centre + w), claimed=claimed).verdict
        for w in (width, width + more)
    )
    assert wide in (narrow, "can't tell")


def test_the_authors_accuracies_are_those_of_their_table(shared):
    table = pd.read_csv(shared / "reference/greek_ood_accuracy.csv").query("ida == 0")
    table["source"] = table.source.str.replace("mini_", "mini")
    tasks = (table.query("model == 'proto' and n_way == 5 and k_shot == 5"), table.query("n_way == 5"), table)
    assert len(paper.GREEK) >= 4
    for source, ours in paper.GREEK.items():
        assert ours == approx([100 * own[own.source == source].accuracy.mean() for own in tasks], abs=0.051)
