"""Hand out jobs, and store what they return. Only the holder of the lock in service.py may do this."""

import time
from collections.abc import Callable

from sqlmodel import Session

from fsl_tui.core.device_errors import unused_gpu
from fsl_tui.core.errors import JobError
from fsl_tui.core.quantities import duration
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.db import queue, recording
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.queue import Claim
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.storage.parts import why_not_allowed
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import notices
from fsl_tui.study.jobs.executor import CannotStart, Executor, Vacancy
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.messages import (
    Advanced,
    Assignment,
    Died,
    Event,
    Failed,
    Finished,
    Logged,
    ProgressSaved,
)

POLL_SECONDS = 0.2

Announce = Callable[[str], None]


class Supervisor:
    def __init__(self, files: Files, database: Database, executor: Executor, announce: Announce) -> None:
        self._files, self._database, self._executor, self._announce = files, database, executor, announce
        self._running: set[Claim] = set()

    def run(self, stay: bool = False, should_yield: Callable[[], bool] = lambda: False) -> None:
        """Work until `should_yield` is true or, without `stay`, until the queue is empty or paused."""
        self._files.supervisor_log.parent.mkdir(exist_ok=True)
        notices.clear(self._files)
        self._release_running()
        try:
            while not should_yield() and (self._step() or stay):
                pass
        except CannotStart as error:
            self._release_running()
            with self._database.write() as session:
                while job := queue.runnable(session):
                    self._fail(session, job, str(error))
        finally:
            self._release_running()

    def _release_running(self) -> None:
        with self._database.write() as session:
            queue.release_running(session)

    def _step(self) -> bool:
        """Store the latest events, then stop and start jobs. Return whether work is left."""
        events = self._executor.events(POLL_SECONDS)
        if full := self._files.why_full():  # checked first, so that no job fails for lack of room
            raise OSError(full)
        finished = []
        with self._database.write() as session:
            for claim, event in events:
                if job := queue.held(session, claim):
                    self._record(session, job, event)
                    finished += [job.key] if job.state == State.DONE else []
            if paused := self._files.pause.exists():
                queue.release_running(session)
            for claim in [claim for claim in self._running if not queue.held(session, claim)]:
                self._running.remove(claim)
                self._executor.stop(claim)
                if (job := session.get(Job, claim.job_id)) and job.state == State.CANCELLED:
                    self._log(job, "cancelled")
            starting = [] if paused else self._claim(session)
            pending = not paused and queue.has_pending(session)
        for claim, task in starting:
            self._running.add(claim)
            self._executor.start(claim, task)
        for key in finished:
            self._files.progress(key).unlink(missing_ok=True)
        return pending

    def _claim(self, session: Session) -> list[tuple[Claim, Assignment]]:
        """Claim a job for each idle worker. Once nothing else can run, fail those that no worker serves."""
        starting, vacancies = [], self._executor.vacancies()
        for vacancy in vacancies:
            while (job := queue.runnable(session, vacancy.serves)) and (reason := why_forbidden(job)):
                self._fail(session, job, reason)
            if job:
                starting.append(self._hand_over(session, job, vacancy))
        served = self._executor.served()
        if served is not None and not starting and not self._running:
            while job := queue.runnable(session, set(DeviceChoice) - served):
                cause = (
                    f"It asks for --device {job.wanted_device}, which no worker has. Enqueue it with "
                    "another device."
                )
                self._fail(session, job, " ".join([cause, *(vacancies[0].troubles if vacancies else ())]))
        return starting

    def _hand_over(self, session: Session, job: Job, vacancy: Vacancy) -> tuple[Claim, Assignment]:
        claim = queue.claim(job, vacancy.device)
        self._log(job, f"attempt {job.attempt} on {vacancy.device}: {job.label}")
        for trouble in vacancy.troubles if job.wanted_device != DeviceChoice.CPU else ():
            self._log(job, note := unused_gpu(trouble, vacancy.device))
            if notices.add(self._files, note):
                self._announce(note)
        return claim, Assignment(
            spec=job.spec,
            device=vacancy.device,
            root=str(self._files.root),
            awaited=queue.is_needed(session, job),
        )

    def _record(self, session: Session, job: Job, event: Event) -> None:
        match event:
            case Advanced():
                job.progress = event.fraction
            case ProgressSaved():
                job.deaths = 0
            case Logged():
                self._log(job, event.message)
            case Finished():
                recording.store_outcome(session, job.id, event.outcome)
                queue.finish(job, event.outcome)
                self._log(job, f"done in {duration(event.outcome.seconds)}")
                self._announce(f"job {job.id} done: {job.label}")
            case Failed(lost=str(key)):
                self._log(job, f"{event.cause} Making it again.")
                producer = queue.by_key(session, [key])[key]
                if producer.state == State.DONE:
                    queue.redo(producer)
                queue.died(session, job, f"it found this: {event.cause}")
            case Failed():
                self._fail(session, job, event.cause)
            case Died():
                self._log(job, f"the worker died: {event.cause}")
                queue.died(session, job, event.cause)

    def _fail(self, session: Session, job: Job, cause: str) -> None:
        queue.fail(session, job, cause)
        self._log(job, f"failed: {cause}")
        self._announce(f"job {job.id} failed: {cause}")

    def _log(self, job: Job, message: str) -> None:
        with self._files.log(job.id).open("a", encoding="utf-8") as log:
            print(time.strftime("%Y-%m-%d %H:%M:%S"), message, file=log)


def why_forbidden(job: Job) -> str | None:
    """Return why a job may not run, or None.

    Every job is checked here, so that a workspace from someone else runs none of their code unasked.
    """
    try:
        parts = outside_parts(parse_job(job.spec))
    except (JobError, ValueError) as error:
        return f"Its specification can't be read. {error}"
    return next(filter(None, map(why_not_allowed, parts)), None)
