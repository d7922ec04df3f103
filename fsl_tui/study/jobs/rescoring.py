"""Score a run again to get its answers, which older releases didn't keep. Its result never changes."""

from collections.abc import Callable

import numpy as np

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.quantities import duration
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.outcomes import read_answers, store_answers
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.supervisor import why_forbidden
from fsl_tui.study.jobs.worker_process import Assignment, Event, Failed, Finished
from fsl_tui.study.results import confusion


def rescore(files: Files, database: Database, run_id: int, announce: Callable[[str], None]) -> None:
    """Store the answers of a finished run, if scoring it again gives the same accuracies.

    It runs in this process. In the queue, a job that failed now would take the finished result with it.
    """
    files.require_writable()
    with database.read() as session:
        record = confusion.finished(session, run_id)
        if read_answers(session, (job := record.job).id):
            return
    if reason := why_forbidden(job):
        raise InputError(reason)
    announce(f"Scoring run {run_id} again. The first time took {duration(job.seconds or 0)}.")
    from fsl_tui.core.devices import available_devices  # torch
    from fsl_tui.study.jobs.worker import run_task

    events: list[Event] = []
    device = next((name for name in available_devices() if name == job.device), "cpu")
    task = Assignment(job.spec, device, str(files.root), float32=job.precision == "float32")
    run_task(task, events.append)
    files.progress(job.key).unlink(missing_ok=True)
    if isinstance(end := events[-1], Failed):
        raise JobError(f"{end.cause} `fsl-tui doctor --repair` makes it again." if end.lost else end.cause)
    assert isinstance(end, Finished) and end.outcome.scores
    scores = end.outcome.scores
    if not np.array_equal(scores.stages[-1], record.accuracies):
        now = end.outcome.environment
        raise JobError(
            f"Run {run_id} gave other answers here ({now.hardware}, {now.precision}) than it did at first "
            f"({job.hardware}, {job.precision}), so they aren't kept. Try on the machine that ran it, or "
            "queue the same study with a new --workspace."
        )
    with database.write() as session:
        store_answers(session, job.id, scores.answers)
