import json
import re
import shlex

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fsl_tui import InputError, Study
from tests.helpers import TINY
from tests.invented import invent

GRID = {"targets": ["a", "b"], "sources": ["a", "b", "c"]}


def levels(spec):
    """Ridge is 20 points ahead, and everything else is noise."""
    random = np.random.default_rng(int(spec.key[:8], 16))
    return 0.5 + 0.2 * (spec.head == "ridge") + random.normal(0, 0.03, spec.episodes.count)


@pytest.fixture
def heads(prepared):
    study = Study(**GRID, heads=["own", "ridge", "logistic"], published="pixels", **TINY | {"seeds": 3})
    return prepared(study, levels)


def by_seed(lab, arch, where="regime = 'ood_pt'"):
    """Targets by seeds."""
    runs = lab.sql(f"SELECT * FROM results WHERE arch = ? AND {where}", [arch])
    return runs.groupby(["target", "seed"]).accuracy.mean().unstack()


def test_the_rows_are_paired_t_tests_over_seeds(heads, cli):
    rows = json.loads(cli("compare", "proto/ridge", "proto", "--format", "json").stdout)
    assert [row["target"] for row in rows] == ["a", "b", "all"]
    gaps = by_seed(heads, "proto/ridge") - by_seed(heads, "proto")
    for row, values in zip(rows, [*gaps.to_numpy(), gaps.mean()], strict=True):
        test = stats.ttest_1samp(values, 0)
        low, high = test.confidence_interval()
        assert row["difference"] == approx(values.mean()) == approx(row["accuracy_a"] - row["accuracy_b"])
        assert row["low"] <= low + 1e-9 and high - 1e-9 <= row["high"] < high + 0.015
        assert test.pvalue - 1e-9 <= row["p_uncorrected"] <= row["p_value"] < 0.05
        assert row["verdict"] == "better"
    assert min(row["p_value"] for row in rows[:2]) == approx(2 * min(r["p_uncorrected"] for r in rows[:2]))
    assert heads.compare("proto", "proto/ridge").difference.tolist() == approx(
        [-r["difference"] for r in rows]
    )


def test_one_seed_is_a_paired_t_test_over_episodes_and_says_so(heads, cli):
    def episodes(arch):
        where = "arch = ? AND target = 'a' AND source = 'b' AND seed = 1"
        query = f"SELECT e.accuracy FROM episode_results e JOIN results USING (run_id) WHERE {where}"
        return heads.sql(query + " ORDER BY episode", [arch]).accuracy

    test = stats.ttest_rel(episodes("proto/logistic"), episodes("proto"))
    row = heads.compare("proto/logistic", "proto", targets="a", sources="b", seeds=1).iloc[-1]
    assert (row.p_value, row.low, row.high) == approx((test.pvalue, *test.confidence_interval()))
    words = " ".join(cli("compare", "proto/ridge", "proto", "--seed", 1).stdout.split())
    assert "One seed is too few" in words and "needs more seeds" in words and "wins" not in words
    rows = heads.compare("proto/ridge", "proto", seeds=1)
    assert rows.p_value.max() < 0.001 and set(rows.verdict) == {"open"}


def test_a_difference_that_rounds_to_zero_puts_neither_ahead(stocked, cli):
    def level(spec):
        return np.full(spec.episodes.count, 0.5 + 0.1 * (spec.head == "ridge") * (spec.episodes.seed - 1))

    study = Study(targets="a", sources="b", heads=["own", "ridge"], **TINY | {"seeds": 3})
    invent(stocked, study, accuracies=level)
    words = " ".join(cli("compare", "proto/ridge", "proto").stdout.split())
    assert "isn't clearly different from proto: they are level (95% interval −24.8 to +24.8" in words


def test_a_published_row_takes_the_other_sides_head(heads):
    row = heads.compare("proto/ridge", "pixels").iloc[-1]
    assert row.accuracy_b == approx(by_seed(heads, "published/ridge@pixels", "1").mean(axis=None))
    row = heads.compare("proto/ridge", "published@pixels").iloc[-1]
    assert row.accuracy_b == approx(by_seed(heads, "published@pixels", "1").mean(axis=None))


@pytest.mark.parametrize(
    ("a", "b", "of_a", "of_b"),
    [
        ("proto:id-pt", "proto", "regime = 'id_pt'", "regime = 'ood_pt'"),
        ("proto", "proto:untrained", "regime = 'ood_pt'", "regime = 'untrained'"),
        ("proto:source=c", "proto", "source = 'c'", "regime = 'ood_pt'"),
        ("proto/ridge:id_pt", "proto", "regime = 'id_pt'", "regime = 'id_pt'"),
    ],
)
def test_words_after_a_colon_choose_the_runs(heads, a, b, of_a, of_b):
    row = heads.compare(a, b).iloc[-1]
    expected = [
        by_seed(heads, name.split(":")[0], where).mean(axis=None) for name, where in ((a, of_a), (b, of_b))
    ]
    assert [row.accuracy_a, row.accuracy_b] == approx(expected)


def test_comparing_two_sources_says_why_the_heatmap_may_differ(heads, cli):
    assert "heatmap shares" in cli("compare", "proto:source=b", "proto:source=c").stderr
    assert "heatmap shares" not in cli("compare", "proto", "proto/ridge").stderr


def test_only_shared_sources_and_seeds_are_paired(heads, cli):
    invent(heads, Study(targets="a", sources="b", heads="simpleshot", **TINY | {"seeds": 2}))
    row = heads.compare("proto/simpleshot", "proto").iloc[-1]
    assert row.accuracy_b == approx(by_seed(heads, "proto", "source = 'b' AND seed < 2").loc["a"].mean())
    assert "Left out: 10 runs of proto" in cli("compare", "proto/simpleshot", "proto").stderr


def test_more_episodes_on_one_side_and_an_adapted_side_are_paired_on_the_first(stocked):
    invent(stocked, Study(targets="a", sources="b", ida=True, **TINY))
    invent(stocked, Study(targets="a", sources="b", heads="ridge", **TINY | {"test_episodes": 30}))
    assert stocked.compare("proto/ridge", "proto").episodes.tolist() == [12, 12]
    (gain,) = stocked.gains().ida_gain.dropna()
    assert 100 * stocked.compare("proto:ida", "proto").difference.iloc[-1] == approx(gain)


@pytest.mark.parametrize(
    ("change", "words", "on_purpose"),
    [
        ({"pretrain_episodes": 8}, "--pretrain-episodes is 8 for proto/ridge and 4 for proto.", True),
        ({"image_size": 32}, "--image-size is 32 for proto/ridge and 40 for proto.", True),
        ({"strategies": "uiaug"}, "proto/ridge has uiaug, and proto has supervised.", True),
        ({"sources": "a"}, "proto/ridge has ID-PT, and proto has OOD-PT.", True),
        ({"test_queries": 2}, "--test-queries is 2 for proto/ridge and 3 for proto.", False),
        ({"shots": 1}, "share no task: proto/ridge has 3-way 1-shot, and proto has 3-way 2-shot.", False),
        ({"targets": "c"}, "share no target: proto/ridge has c, and proto has a.", False),
        ({"seed": [4], "seeds": None}, "share no seed: proto/ridge has 4, and proto has 0.", False),
        ({"sources": "c"}, "share no source: proto/ridge has c, and proto has b.", False),
    ],
)
def test_an_unfair_pair_is_refused_with_what_differs(stocked, cli, change, words, on_purpose):
    plain = {"targets": "a", "sources": "b", **TINY}
    invent(stocked, Study(**plain), Study(**plain | change, heads="ridge"))
    result = cli("compare", "proto/ridge", "proto")
    assert result.exit_code == 2 and words in result.stderr
    offered = re.search(r"name (.*)\.$", result.stderr.strip())
    assert bool(offered) == on_purpose
    if offered:
        assert cli("compare", *shlex.split(offered[1])).exit_code == 0


def test_of_two_budgets_the_fuller_is_compared_and_the_other_named(heads, cli):
    invent(heads, Study(targets="a", sources="b", heads=["own", "ridge"], **TINY | {"pretrain_episodes": 8}))
    assert "--setting 2" in cli("compare", "proto/ridge", "proto").stderr
    assert heads.compare("proto/ridge", "proto").seeds.iloc[-1] == 3
    assert heads.compare("proto/ridge", "proto", setting_id=2).seeds.iloc[-1] == 1


def test_a_study_narrows_it(heads, cli):
    heads.enqueue(Study(targets="b", sources="c", heads=["own", "ridge"], name="small", **TINY))
    rows = json.loads(cli("compare", "proto/ridge", "proto", "--name", "small", "--format", "json").stdout)
    assert [(row["target"], row["seeds"]) for row in rows] == [("b", 1), ("all", 1)]
    assert heads.compare("proto/ridge", "proto", name="small").seeds.tolist() == [1, 1]


def test_equal_answers_and_single_episodes_have_verdicts(stocked, cli):
    study = Study(targets="a", sources="b", heads=["own", "ridge"], **TINY)
    invent(stocked, study, accuracies=lambda spec: np.linspace(0, 1, spec.episodes.count))
    assert stocked.compare("proto", "proto/ridge").iloc[-1][["p_value", "verdict"]].tolist() == [1, "same"]
    invent(stocked, Study(**dict(study) | {"shots": 1, "test_episodes": 1, "adapt_episodes": 1}))
    assert "One episode is too few" in cli("compare", "proto", "proto/ridge", "--shot", 1).stdout


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        ("proto", "proto", "the same runs"),
        ("proto/ridg", "proto", "Did you mean proto/ridge?"),
        ("matching", "proto", "No run is of 'matching'"),
        ("proto:best", "proto", "After proto: write one of"),
        ("proto:uckm", "proto", "There are finished runs of proto, proto:id_pt"),
        ("proto:source=z", "proto", "No run has the source 'z'"),
        ("proto:setting=9", "proto", "No run has setting 9"),
        ("", "proto", "No run is of ''"),
    ],
)
def test_a_wrong_name_says_what_there_is(heads, a, b, words):
    with pytest.raises(InputError, match=re.escape(words)):
        heads.compare(a, b)


def test_a_learner_may_be_named_as_printed_or_by_its_head(heads):
    expected = heads.compare("proto/ridge", "proto")
    assert all(
        heads.compare(*names).equals(expected)
        for names in (["ridge", "ProtoNet"], ["ProtoNet + ridge", "proto"])
    )


def test_a_name_with_several_heads_is_refused_unless_one_is_the_other_sides(stocked):
    invent(stocked, Study(targets="a", published="pixels", heads=["ridge", "logistic"], **TINY))
    invent(stocked, Study(targets="a", sources="b", **TINY))
    with pytest.raises(InputError, match="Choose one of published/logistic@pixels, published/ridge@pixels"):
        stocked.compare("proto", "pixels")


def test_a_wrong_filter_is_named(heads):
    with pytest.raises(InputError, match=r"shot: .* The filters are targets"):
        heads.compare("proto", "proto/ridge", shot=1)
