"""The claims' table by head, worked out again from the SQL views."""

import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from fsl_tui import Study
from tests.helpers import TINY, records
from tests.invented import invent
from tests.learners import write_parts

GRID = {"targets": list("abc"), "sources": list("abc"), **TINY}


@pytest.mark.slow
def test_each_head_has_its_bias_and_gains_on_the_runs_that_all_share(stocked, cli, tmp_path):
    invent(stocked, Study(**GRID | {"seeds": 2}))
    verdicts = records(cli("claims", "--format", "json"))
    invent(
        stocked,
        Study(heads=["ridge", f"{write_parts(tmp_path)}:score"], **GRID),
        Study(heads="ridge", archs="matching", **GRID),
    )
    stocked.enqueue(Study(heads="tim", **GRID))
    result = cli("claims", "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/claims-heads.csv").set_index("learner")
    assert list(table.index) == ["proto", "proto/ridge"] and list(table.seeds) == [1, 1]
    assert "with the others: proto/tim." in result.stderr

    stored = stocked.gains().query("seed == 0").assign(accuracy=lambda runs: 100 * runs.accuracy)

    def level(arch, column="accuracy", regime="ood_pt"):
        return stored[(stored.arch == arch) & (stored.regime == regime)].groupby("target")[column].mean()

    own, ridge = (level(arch, regime="id_pt") - level(arch) for arch in table.index)
    for column, values in {
        "ID-PT": level("proto/ridge", regime="id_pt"),
        "No-PT": level("proto/ridge") - level("proto/ridge", "delta_acc"),
        "Untrained": level("proto/ridge") - level("proto/ridge", "delta_acc_untrained"),
        "bias": ridge,
        "over No-PT": level("proto/ridge", "delta_acc"),
        "over Untrained": level("proto/ridge", "delta_acc_untrained"),
        "bias less own": ridge - own,
    }.items():
        expected = values.mean(), stats.t.ppf(0.975, 2) * stats.sem(values)
        assert list(table.loc["proto/ridge", [column, f"± {column}"]]) == approx(expected, abs=1e-3), column
        assert "{:.1f} ± {:.1f}".format(*expected) in result.stdout
    assert records(cli("claims", "--format", "json")) == verdicts


@pytest.mark.slow
def test_tuned_and_transductive_heads_have_rows_and_gains_need_no_in_domain_run(stocked, cli, tmp_path):
    invent(stocked, Study(targets=["a", "b"], sources="c", heads=["own", "tim"], **TINY))
    invent(stocked, Study(targets=["a", "b"], sources="c", heads="ridge", sets="blocks=3+4", **TINY))
    result = cli("claims", "--out", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/claims-heads.csv")
    assert list(table.transductive) == [0, 0, 1] and "proto/tim (transductive)" in result.stdout
    assert table.learner[1] == "proto/ridge[blocks=3+4]"
    assert table.bias.isna().all() and table["over No-PT"].notna().all()
