"""Failures, with jobs run in the test's own process."""

import os
import shutil
from itertools import count

import pytest
import torch

from fsl_tui import Study
from fsl_tui.core.learners.methods import Method
from fsl_tui.study.jobs import worker
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.worker import run_task
from fsl_tui.study.jobs.worker_process import Died, ProgressSaved
from tests.helpers import DAMAGES, TINY, drain, rows

STUDY = Study(targets="a", sources=["b", "c"], **TINY)
EPISODES = "SELECT * FROM episode_results ORDER BY 1, 2"


def states(lab):
    """Untrained, No-PT, then each source's pre-training and evaluation."""
    return " ".join(job.state for job in lab.status().jobs)


def test_a_nan_loss_fails_its_job_and_dependents_and_stores_nothing_for_them(stocked, monkeypatch):
    stocked.enqueue(STUDY)
    poisoned = stocked.queue.job(3).spec

    def run(task, emit):
        with monkeypatch.context() as patch:
            if task.spec == poisoned:
                patch.setattr(Method, "loss", lambda _, scores, labels: scores.sum() * torch.nan)
            run_task(task, emit)

    drain(stocked, run)
    assert states(stocked) == "done done failed failed done done"
    assert "loss became nan" in stocked.queue.job(3).error and "needs job 3" in stocked.queue.job(4).error
    assert rows(stocked, "SELECT source FROM gains") == [("c",)]
    assert len(list((stocked.files.root / "checkpoints").iterdir())) == 1

    assert len(stocked.retry()) == 2
    drain(stocked)
    assert states(stocked) == "done done done done done done"


def test_an_unexpected_error_keeps_its_cause_and_its_traceback(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.jobs.running.pretrain", lambda *_: 1 / 0)
    stocked.enqueue(STUDY)
    drain(stocked)
    assert stocked.queue.job(3).error == "ZeroDivisionError: division by zero"
    assert "Traceback" in stocked.log(3)


@pytest.mark.parametrize(("saves", "state", "attempts"), [(False, "failed", 6), (True, "done", 10)])
def test_only_a_job_that_dies_six_times_in_one_place_fails(stocked, saves, state, attempts):
    stocked.enqueue(STUDY)

    def run(task, emit):
        job = stocked.queue.job(1)
        if task.spec != job.spec or job.attempt == 10:
            return run_task(task, emit)
        if saves:
            emit(ProgressSaved())
        return emit(Died(cause="it was ended by signal 9."))

    drain(stocked, run)
    assert (stocked.queue.job(1).state, stocked.queue.job(1).attempt) == (state, attempts)


def test_a_result_that_arrives_after_a_cancel_isnt_stored(stocked):
    stocked.enqueue(STUDY)

    def run(task, emit):
        run_task(task, emit)
        stocked.cancel([1])

    drain(stocked, run)
    assert states(stocked) == "cancelled done done done done done"
    assert rows(stocked, "SELECT 1 FROM results WHERE regime = 'untrained'") == []


def test_an_interrupted_job_resumes_from_its_saved_progress(stocked, monkeypatch):
    monkeypatch.setattr(worker, "SAVE_EVERY", 0)
    monkeypatch.setattr(worker, "SAVING_SHARE", float("inf"))
    stocked.enqueue(STUDY)

    saves = count(1)

    def run(task, emit):
        def interrupting(event):
            if isinstance(event, ProgressSaved) and next(saves) == 5:  # in the second episode
                raise KeyboardInterrupt
            emit(event)

        run_task(task, interrupting)

    with pytest.raises(KeyboardInterrupt):
        drain(stocked, run)
    assert states(stocked) == "done queued queued queued queued queued"
    drain(stocked)
    log = stocked.log(2)
    assert "resuming from saved progress" in log and "episode 0:" not in log.partition("resuming")[2]
    assert rows(stocked, "SELECT n_episodes FROM results WHERE regime = 'no_pt'") == [(3,)]
    assert list((stocked.files.root / "progress").iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_lost_checkpoint_is_made_again(stocked, damage):
    stocked.enqueue(STUDY)
    drain(stocked)
    path = stocked.files.checkpoint(parse_job(stocked.queue.job(3).spec).key)
    before = path.read_bytes()
    damage(path)
    stocked.enqueue(Study(targets="c", sources="b", **TINY))
    drain(stocked)
    assert set(states(stocked).split()) == {"done"}
    assert path.read_bytes() == before and "missing or unreadable" in stocked.log(9)


def test_missing_images_fail_a_job_with_the_remedy_which_works(stocked, tmp_path):
    stocked.enqueue(STUDY)
    shutil.rmtree(stocked.files.dataset(stocked.data.get("b").info.content))
    drain(stocked)
    assert states(stocked) == "done done failed failed done done"
    assert "Add the dataset again" in stocked.queue.job(3).error
    stocked.data.add(tmp_path / "b.npz", "b")
    stocked.retry()
    drain(stocked)
    assert set(states(stocked).split()) == {"done"}


def test_a_job_for_a_device_that_no_worker_has_fails_instead_of_running_elsewhere(stocked, monkeypatch):
    monkeypatch.setattr("fsl_tui.study.lab.check_device", lambda _: None)  # as on another machine
    stocked.enqueue(STUDY.model_copy(update={"device": "cuda"}))
    drain(stocked)
    assert set(states(stocked).split()) == {"failed"}
    assert "--device cuda" in stocked.queue.job(1).error


def test_a_paused_queue_puts_its_running_job_back_and_runs_nothing_until_resumed(stocked, cli):
    stocked.enqueue(Study(targets="a", sources="b", **TINY))
    drain(stocked, lambda task, emit: cli("pause"))
    drain(stocked)
    assert [(job.state, job.deaths) for job in stocked.status().jobs] == [("queued", 0)] * 4
    assert "The queue is paused" in cli("status").stderr
    cli("resume")
    drain(stocked)
    assert len(stocked.gains()) == 1


def test_a_job_moves_to_the_front_with_what_it_needs(stocked, cli):
    stocked.enqueue(Study(targets="a", sources=["b", "c"], **TINY))
    assert "2 jobs moved" in cli("front", 6).stderr
    drain(stocked)
    assert [job.id for job in sorted(stocked.status().jobs, key=lambda job: job.started_at)] == [
        5,
        6,
        1,
        2,
        3,
        4,
    ]


def test_saved_progress_that_holds_an_object_is_never_unpickled(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state": MakesAFolder(), "seconds": 0}, tmp_path / "progress.pt")
    events = []
    assert worker.JobMonitor(tmp_path / "progress.pt", events.append).resume() is None
    assert "unreadable" in events[0].message and not (tmp_path / "made").exists()
