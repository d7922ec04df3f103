from contextlib import closing

import pytest

from fsl_tui.storage.db import queue
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.queue import NewJob
from fsl_tui.storage.db.tables import Job, State

# 1 <- 2 <- 3, 1 <- 4, and 5 alone.
NEEDS = {"1": (), "2": ("1",), "3": ("2",), "4": ("1",), "5": ()}
JOBS = [NewJob(key, "pretrain", key, "{}", 1.0, needs) for key, needs in NEEDS.items()]


@pytest.fixture
def session(tmp_path):
    with closing(Database(tmp_path / "results.db")) as database, database.write() as opened:
        queue.add(opened, JOBS, "auto")
        yield opened


def states(session):
    return " ".join(job.state for job in queue.by_id(session, range(1, 6)))


def test_a_job_runs_only_after_what_it_needs(session):
    order = []
    while job := queue.runnable(session):
        queue.claim(job, "cpu")
        order.append(job.id)
    assert order == [1, 5]
    session.get(Job, 1).state = State.DONE
    assert queue.runnable(session).id == 2
    assert queue.runnable(session, ["cuda"]) is None


def test_a_failure_reaches_what_depends_on_it_and_nothing_else(session):
    queue.fail(session, session.get(Job, 2), "no luck")
    assert states(session) == "queued failed failed queued queued"
    assert session.get(Job, 3).error == "It needs job 2, which failed: no luck"


def test_cancelling_takes_the_dependents_along_and_retrying_brings_them_back(session):
    queue.cancel(session, [session.get(Job, 1)])
    assert states(session) == "cancelled cancelled cancelled cancelled queued"
    queue.retry(session, [session.get(Job, 2)])
    assert states(session) == "queued queued queued cancelled queued"


def test_adding_again_adds_nothing_and_resumes_what_was_stopped(session):
    queue.fail(session, session.get(Job, 1), "no luck")
    assert list(queue.add(session, JOBS, "cpu").values()) == [1, 2, 3, 4, 5]
    assert queue.counts(session)[State.QUEUED] == 5
    assert (session.get(Job, 1).error, session.get(Job, 1).wanted_device) == (None, "cpu")


def test_a_claim_ends_with_a_cancel_even_if_the_job_is_running_again(session):
    job = session.get(Job, 5)
    first = queue.claim(job, "cpu")
    queue.retry(session, queue.cancel(session, [job]))
    second = queue.claim(job, "cpu")
    assert (queue.held(session, first), queue.held(session, second)) == (None, job)
