import pytest

from fsl_tui import Study
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage.db import garbage, queue, tables
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.worker_process import Finished
from tests.helpers import TINY, TINY_FLAGS, drain, dump, records, refusal, rows
from tests.invented import invent, outcome
from tests.study.views import views

KEEP = Study(name="keep", targets="a", sources=["a", "b"], ida=True, **TINY)
JUNK = Study(name="junk", targets=["a", "b"], sources=["b", "c"], **TINY | {"shots": [2, 1]})


def test_every_table_has_an_owner():
    """Else say in storage/db/tables.py whose its rows are, so that removing and bundling know."""
    owned = [table.name for table in (*tables.OF_A_JOB, *tables.OF_A_RUN, *tables.OF_A_DATASET)]
    assert sorted([*owned, "datasets", "jobs", "runs", "settings"]) == sorted(tables.TABLES)


@pytest.mark.parametrize("name", ["keep", None])
def test_removing_a_study_leaves_the_store_as_it_was_before_it(stocked, name):
    invent(stocked, KEEP.model_copy(update={"name": name}))
    before = dump(stocked)
    invent(stocked, JUNK)
    assert stocked.reader.grids()[0].setting.k_shot == 1
    removal = stocked.studies.remove("junk")
    assert dump(stocked) == before and removal.kept_by == {name: 3} and len(removal.deleted) == 13
    assert sorted(int(log.stem) for log in stocked.files.log(0).parent.iterdir()) == [
        job.id for job in stocked.status().jobs
    ]


def test_the_last_study_takes_every_row_with_it_and_gc_its_files(stocked, cli, monkeypatch):
    empty = dump(stocked)
    stocked.enqueue(Study(name="junk", targets="a", sources="b", ida=True, published="pixels", **TINY))
    drain(stocked)
    assert "`fsl-tui gc` frees" in cli("study", "remove", "junk", "--yes").stdout
    monkeypatch.setattr(garbage, "GRACE_SECONDS", 0)
    assert stocked.collect_garbage() and dump(stocked) == empty
    assert not [*stocked.files.root.rglob("*.safetensors"), *stocked.files.root.rglob("*.log")]


@pytest.mark.slow
@pytest.mark.parametrize("at", [0, 2, 4, 11])
def test_removing_a_study_during_its_jobs_leaves_the_others_whole(stocked, other, tmp_path, at):
    for name in "abc":
        other.data.add(tmp_path / f"{name}.npz", name)
    invent(other, KEEP)
    stocked.enqueue(JUNK, KEEP)
    started = []

    def run(task, emit):
        if len(started) == at:
            assert stocked.studies.remove("junk").pending
        started.append(task)
        emit(Finished(outcome=outcome(parse_job(task.spec))))

    drain(stocked, run)
    columns = "target, source, ida, accuracy, delta_acc, ida_gain, optimistic_bias"
    for sql in (f"SELECT {columns} FROM gains", "SELECT label, state FROM job_status"):
        assert sorted(rows(stocked, sql), key=repr) == sorted(rows(other, sql), key=repr)
    assert {name: len(own) for name, own in dump(stocked).items()} == {
        name: len(own) for name, own in dump(other).items()
    }


def test_a_late_result_isnt_taken_for_the_job_that_got_its_number(stocked):
    stocked.enqueue(JUNK)
    with stocked.database.write() as session:
        late = queue.claim(queue.runnable(session), "cpu")
    stocked.studies.remove("junk")
    stocked.enqueue(Study(targets="c", sources="b", **TINY))
    with stocked.database.write() as session:
        now = queue.claim(queue.runnable(session), "cpu")
        assert (now.job_id, now.attempt) == (late.job_id, late.attempt)
        assert queue.held(session, now) and not queue.held(session, late)


def test_waiting_ends_when_the_study_is_removed(stocked, cli, monkeypatch):
    def meanwhile(_):
        stocked.studies.remove("junk")
        stocked.enqueue(KEEP)

    monkeypatch.setattr("time.sleep", meanwhile)
    result = cli("enqueue", "--name", "junk", "--target", "b", "--source", "c", *TINY_FLAGS, "--wait")
    assert result.exit_code == 1 and "was removed" in result.stderr


def test_a_checkpoint_that_a_recommendation_needs_stays(stocked):
    invent(stocked, Study(name="junk", targets="a", sources="b", **TINY))
    graph = stocked.plan(Study(targets="c", sources="b", **TINY)).graph
    (trained,) = (job.id for job in stocked.status().jobs if job.kind == "pretrain")
    stocked.run(graph, DeviceChoice.CPU, stocked.status)  # jobs of no run, as a probe's are
    stocked.studies.remove("junk")
    assert {job.key for job in stocked.status().jobs} == set(graph.jobs)
    assert stocked.queue.job(trained).kind == "pretrain"


def test_gains_over_a_run_go_with_it(stocked, cli):
    invent(stocked, KEEP.model_copy(update={"name": None}))
    sql = "SELECT count(delta_acc), count(delta_acc_untrained), count(optimistic_bias) FROM gains"
    assert rows(stocked, sql) == [(4, 4, 2)]
    assert cli("study", "remove", "--unnamed", "--source", "A", "--yes").exit_code == 0
    assert rows(stocked, sql) == [(2, 2, 0)]
    [(no_pt,)] = rows(stocked, "SELECT run_id FROM results WHERE regime = 'no_pt'")
    assert cli("study", "remove", "--run", no_pt, "--yes").exit_code == 0
    assert rows(stocked, sql) == [(0, 2, 0)] and cli("heatmap").exit_code == 0


def test_it_says_what_would_go_and_asks(stocked, cli):
    invent(stocked, KEEP)
    stocked.enqueue(JUNK)
    before = dump(stocked)
    for answer, flags, code in (("n\n", [], 1), ("", [], 1), ("y\n", ["--dry-run"], 0)):
        result = cli("study", "remove", "junk", *flags, input=answer)
        assert result.exit_code == code and dump(stocked) == before
        assert "To be removed: 13 runs (0 finished) and 16 jobs (16 queued or running" in result.stdout
        assert "3 also in keep" in result.stdout
    assert "Removed 13 runs" in cli("study", "remove", "junk", input="y\n").stdout
    assert [row["name"] for row in records(cli("study", "list", "--format", "json"))] == ["keep"]


def test_removing_the_unnamed_runs_spares_the_named(stocked, cli):
    invent(stocked, KEEP)
    before = views(stocked, without=())
    invent(stocked, JUNK.model_copy(update={"name": None}))
    assert cli("study", "remove", "--unnamed", "--yes").exit_code == 0
    assert views(stocked, without=()) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "or else --unnamed"),
        (["keep", "--unnamed"], "or else --unnamed"),
        (["--source", "b"], "or else --unnamed"),
        (["kep"], "Did you mean keep?"),
        ([""], "no study named ''"),
        (["--unnamed"], "No run matches"),
        (["keep", "--source", ""], "No run matches"),
        (["keep", "--source", "c"], "No run matches"),
        (["--run", 1], "Run 1 is in the study keep"),
        (["keep", "--run", 1, "--run", 10**30], "There is no run"),
    ],
)
def test_what_names_no_run_removes_nothing(stocked, cli, words, cause):
    stocked.enqueue(KEEP)
    before = dump(stocked)
    assert cause in refusal(cli("study", "remove", *words, "--yes")) and dump(stocked) == before
