"""Get the answers of a run that was scored before they were kept. Its result never changes."""

from collections.abc import Callable

import numpy as np

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.quantities import duration
from fsl_tui.storage import answers
from fsl_tui.storage.database import Database
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs.messages import Event, Failed, Finished, Task
from fsl_tui.study.jobs.supervisor import why_forbidden
from fsl_tui.study.jobs.worker import run_task
from fsl_tui.study.results import confusion



def rescore(files: Files, database: Database, run_id: int, announce: Callable[[str], None]) -> None:
    """In this process: in the queue, a job that failed now would take a finished result with it."""
    with database.read() as session:
        record = confusion.finished(session, run_id)
        if answers.read(session, (job := record.job).id):
            return
    if reason := why_forbidden(job):
        raise InputError(reason)
    announce(f"Scoring run {run_id} again. The first time took {duration(job.seconds or 0)}.")
    from fsl_tui.core.engine.devices import available_devices  # torch

    events: list[Event] = []
    device = next((own for own in available_devices() if own == job.device), "cpu")
    run_task(Task(spec=job.spec, device=device, root=str(files.root)), events.append)
    files.progress(job.key).unlink(missing_ok=True)
    if isinstance(end := events[-1], Failed):
        raise JobError(end.cause + " `fsl-tui doctor --repair` makes it again." * bool(end.lost))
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
        answers.store(session, job.id, scores.answers)
