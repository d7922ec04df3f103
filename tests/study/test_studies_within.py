import pytest

from fsl_tui import InputError, Study
from tests.helpers import TINY, records, refusal, rows
from tests.invented import invent


@pytest.fixture
def two(stocked):
    """`Wide` has ID-PT, and `it's` has not. A third study has no name."""
    invent(
        stocked,
        Study(name="Wide", targets="a", sources=["a", "b"], **TINY),
        Study(name="it's", targets="a", sources=["b", "c"], **TINY),
        Study(targets="b", sources="c", archs="matching", **TINY),
    )
    return stocked


def test_a_view_sees_only_its_own_study(two):
    view = two.within("IT'S")
    assert view.study == "it's" and two.study is None and two.studies.names() == ["it's", "Wide"]
    assert [item.run.source for item in view.reader.runs()] == [None, None, "b", "c"]
    assert list(view.gains().source) == ["b", "c"] and len(view.results()) == 4
    (grid,) = view.reader.grids()
    assert set(view.reader.heatmap(grid).cells) == {("b", "a"), ("c", "a")}
    assert len(two.reader.heatmap(grid).cells) == 3 and len(view.within(None).reader.grids()) == 2
    assert sorted(job.kind for job in view.status().jobs) == ["adapt", *["evaluate"] * 3, *["pretrain"] * 2]
    assert sum(view.queue.counts().values()) == len(rows(view, "SELECT * FROM job_status")) == 6


def test_a_study_without_id_pt_has_no_optimistic_bias_of_anothers(two):
    def biased(lab):
        stored = [
            i.run.source
            for i in lab.reader.runs()
            if i.comparison and i.comparison.optimistic_bias is not None
        ]
        assert stored == list(lab.gains().dropna(subset="optimistic_bias").source)
        return stored

    assert (biased(two), biased(two.within("wide")), biased(two.within("it's"))) == (["b", "c"], ["b"], [])


def test_a_name_keeps_its_first_spelling_and_changes_no_key(two):
    receipt = two.enqueue(Study(name=" wide ", targets="a", sources="c", **TINY))
    assert not receipt.plan.count("new")
    assert rows(two, "SELECT study, count(*) FROM study_runs GROUP BY 1") == [("Wide", 5), ("it's", 4)]


def test_an_unknown_name_gets_a_suggestion(two):
    with pytest.raises(InputError, match=r"no study named 'wid'\. Did you mean Wide"):
        two.within("wid")


@pytest.mark.parametrize("name", ["", " ", "x" * 101, "a\x1b[2J", "\udcff", 3])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(InputError, match="name"):
        Study(name=name, targets="a", sources="b")


def test_the_commands_take_a_name(two, cli):
    def listed(command, *words):
        return records(cli(command, *words, "--name", "wide", "--format", "json"))

    assert [row["source"] for row in listed("results")] == [None, None, "a", "b"]
    assert [row["source"] for row in listed("heatmap")] == ["a", "b"] and len(listed("status")) == 6
    assert listed("sql", "SELECT count(*) AS n FROM gains") == [{"n": 2}] and listed("sweep") == []
    for command in ("results", "heatmap", "status", "sweep", "claims", "report --out report"):
        assert "Did you mean Wide?" in refusal(cli(*command.split(), "--name", "wid"))


def test_list_and_show_say_what_each_study_holds(two, cli):
    two.enqueue(Study(name="=1+1 [red]", targets="a", sources="b", **TINY | {"shots": 1}))
    found = records(cli("study", "list", "--format", "json"))
    assert [(row["name"], row["runs"], row["done"], row["pending"]) for row in found] == [
        ("=1+1 [red]", 3, 0, 3),
        ("it's", 4, 4, 0),
        ("Wide", 4, 4, 0),
        (None, 3, 3, 0),
    ]
    assert "\n'=1+1 [red]," in cli("study", "list", "--format", "csv").stdout
    shown = cli("study", "show", "wide").stdout
    assert "Shared: 3 also in it's." in shown and two.data.get("b").info.content in shown
    assert len(records(cli("study", "show", "--unnamed", "--format", "json"))) == 3


def test_a_run_that_is_filed_by_hand_brings_its_baselines(two):
    two.studies.add("best", two.within("wide").gains().query("source == 'b'").run_id)
    assert list(two.within("best").results().regime) == ["untrained", "no_pt", "ood_pt"]
    with pytest.raises(InputError, match="no run 99"):
        two.studies.add("best", [99])
