import pytest

from fsl_tui import InputError, Study
from fsl_tui.study.display import run_details
from tests.helpers import TINY, dump, records, rows
from tests.invented import invent
from tests.study.exchange.episodes.answers import store_outside


@pytest.fixture
def ours(stocked):
    invent(stocked, Study(targets="a", all_sources=True, heads=["own", "ridge"], ida=True, **TINY))
    return stocked


def test_outside_scores_are_a_regime_of_their_own_under_the_users_name(stocked, cli):
    store_outside(stocked, "Baseline++", right=1)
    columns = "regime, arch, method, source, accuracy, n_episodes, transductive"
    assert rows(stocked, f"SELECT {columns} FROM results") == [
        ("outside", "Baseline++", "outside", None, 1, 12, 0)
    ]
    assert rows(stocked, "SELECT * FROM gains") == []
    assert len(records(cli("results", "--arch", "baseline++", "--format", "json"))) == 1
    assert "Baseline++" in cli("heatmap").stdout


def test_their_job_is_done_and_no_upkeep_touches_it(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.doctor.workspace_check._devices", lambda: ())
    store_outside(stocked, "theirs")
    before, (job,) = dump(stocked), stocked.status().jobs
    assert job.state == "done"
    assert stocked.retry([job.id]) == stocked.cancel([job.id]) == stocked.to_front([job.id]) == []
    assert all(finding.ok for finding in stocked.check_up(repair=True))
    stocked.collect_garbage()
    assert dump(stocked) == before
    assert not stocked.status().pace.by_kind


def test_the_same_answers_change_nothing_and_others_need_replace(stocked):
    first, before = store_outside(stocked, "theirs"), dump(stocked)
    assert store_outside(stocked, "theirs").change == "unchanged"
    for other in ({"right": 1}, {"transductive": True}, {"right": 1, "pretrain_episodes": 9}):
        with pytest.raises(InputError, match=r"already stored with other answers.*--replace"):
            store_outside(stocked, "theirs", **other)
    assert dump(stocked) == before
    replaced = store_outside(stocked, "theirs", right=1, replace=True)
    assert (replaced.run_id, replaced.change) == (first.run_id, "replaced")
    assert rows(stocked, "SELECT accuracy FROM results UNION SELECT accuracy FROM episodes") == [(1,)]


def test_they_stand_beside_every_heatmap_on_its_episodes_and_enter_no_mean(ours):
    before = [ours.reader.heatmap(grid).column_accuracy("a") for grid in ours.reader.grids()]
    stored = store_outside(ours, "theirs", pretrain_episodes=999, test_episodes=20, protocol="standard")
    store_outside(ours, "fewer", test_episodes=11)
    store_outside(ours, "other-task", shots=1)
    accuracies = ours.reader.record(stored.run_id).accuracies
    for grid in ours.reader.grids():
        ((name, found),) = ours.reader.heatmap(grid).columns["a"].published.items()
        assert name == "theirs"
        assert found.accuracy == pytest.approx(100 * accuracies[: 3 if grid.ida else 12].mean())
    assert [ours.reader.heatmap(grid).column_accuracy("a") for grid in ours.reader.grids()] == before


def test_an_opened_run_is_paired_with_them(ours):
    theirs, own = ours.reader.record(store_outside(ours, "theirs").run_id), ours.reader.record(1)
    assert theirs.run.id in [
        rival.run_id for rival in run_details.rivals(own, ours.reader.runs(beside=own.key))
    ]
    assert run_details.paired(theirs, own).points == pytest.approx(100 * (theirs.accuracies - own.accuracies))
    assert run_details.hardest_episodes(theirs, ours.files)[0].accuracy == theirs.accuracies.min()


def test_compare_table_and_confusion_take_them_whatever_our_budget(ours, cli):
    store_outside(ours, "theirs", pretrain_episodes=999)
    run = store_outside(ours, "theirs", pretrain_episodes=999, right=1, replace=True).run_id
    own = rows(ours, "SELECT accuracy FROM results WHERE arch = 'proto' AND source = 'b' AND NOT ida")[0][0]
    found = records(cli("compare", "theirs", "proto", "--source", "b", "--format", "json"))
    assert found[-1]["difference"] == pytest.approx(1 - own)
    assert "theirs" in cli("table").stdout
    classes = records(cli("confusion", run, "--by", "class", "--format", "json"))
    assert {row["accuracy"] for row in classes} == {1}


@pytest.mark.slow
def test_the_heatmap_and_the_report_show_them_and_say_which_is_transductive(ours, cli, tmp_path):
    store_outside(ours, "theirs", transductive=True, test_episodes=20)
    assert "theirs (transductive)" in cli("heatmap").stdout
    assert cli("report", "--out", tmp_path / "report").exit_code == 0
    assert "outside@theirs (transductive)" in (tmp_path / "report/tables/table-learners.csv").read_text()
    assert "theirs" not in (tmp_path / "report/study.toml").read_text()


@pytest.mark.parametrize(
    "name",
    [
        *("proto", "ProtoNet", "R2D2", "No-PT", "pixels", "dinov2_small", "published", "conv4", "THEIRS"),
        *("proto/ridge", "a@b", "x[rate=1]", "Net-1a2b3c4d", "", "=1+1", "two words", "x" * 49),
    ],
)
def test_a_name_that_could_be_taken_for_another_is_refused(stocked, name):
    store_outside(stocked, "theirs")
    assert store_outside(stocked, " theirs ").change == "unchanged"
    with pytest.raises(InputError, match="can't name outside scores"):
        store_outside(stocked, name)
