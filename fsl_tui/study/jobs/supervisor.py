"""Hand out jobs and store what they return: in the background, or in `fsl-tui worker`.

A workspace has one supervisor at most. It holds a file lock, which the system releases however the process
ends. So whoever gets the lock knows that every job marked as running is an orphan, with no lease to time out
and no process id to trust.
"""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from filelock import FileLock, Timeout
from sqlalchemy.exc import DatabaseError
from sqlmodel import Session

from fsl_tui.core.errors import JobError, unused_gpu
from fsl_tui.core.processes import asked_workers, detached, python_command
from fsl_tui.core.quantities import duration
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.parts import outside_parts
from fsl_tui.storage.db import queue, recording
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.queue import Claim
from fsl_tui.storage.db.tables import Job, State
from fsl_tui.storage.files import is_locked
from fsl_tui.storage.parts import why_not_allowed
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import notices
from fsl_tui.study.jobs.executor import CannotStart, Executor, Vacancy
from fsl_tui.study.jobs.kinds import parse_job
from fsl_tui.study.jobs.worker_process import (
    Advanced,
    Assignment,
    Died,
    Event,
    Failed,
    Finished,
    Logged,
    ProgressSaved,
)

POLL_SECONDS, FULL_DISK_SECONDS = 0.2, 2.0
LOCK_SECONDS = 1.0  # enough to outlast a process that holds a lock only to see whether it is free
_MOST_CRASHES = 3

Announce = Callable[[str], None]
Steer = Callable[[Files, Database, Job, Announce], None]  # takes a race on from a round that has ended


class Supervisor:
    def __init__(
        self, files: Files, database: Database, executor: Executor, announce: Announce, steer: Steer
    ) -> None:
        self._files, self._database, self._executor, self._announce = files, database, executor, announce
        self._steer = steer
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
        with self._database.read() as session:
            races = [] if paused else queue.due_races(session)
        for race in races:
            self._steer(self._files, self._database, race, partial(self._tell, race))
        return pending

    def _tell(self, race: Job, message: str) -> None:
        self._log(race, message)
        for line in f"job {race.id}: {message}".splitlines():
            self._announce(line)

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
                cause = f"No worker has its --device {job.wanted_device}. Enqueue it with another device."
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
            job.spec, vacancy.device, str(self._files.root), queue.is_needed(session, job)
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


class Launcher:
    """Starts the background supervisor, and gives up once it has crashed several times in a row."""

    def __init__(self, files: Files, database: Database) -> None:
        self._files, self._database = files, database
        self._child: subprocess.Popen[bytes] | None = None
        self._crashes = 0
        self._one_at_a_time = threading.Lock()

    def ensure(self) -> None:
        """Start a supervisor if jobs are pending and none is running."""
        with self._one_at_a_time:
            if asked_workers() == 0 or self._files.pause.exists():
                return
            if self._child and (status := self._child.poll()) is not None:
                self._child, self._crashes = None, self._crashes + 1 if status > 0 else 0
            if self._child or is_locked(self._files.supervisor_lock):
                return
            # Only after probing the lock: a client that found it held by the probe has started nobody.
            if _has_work(self._files, self._database):
                self._spawn()

    def _spawn(self) -> None:
        log = self._files.supervisor_log
        if self._crashes >= _MOST_CRASHES:
            last = "".join(log.read_text(encoding="utf-8", errors="replace").splitlines()[-1:])
            raise JobError(f"The background worker keeps stopping ({last}). The jobs stay queued; see {log}.")
        log.parent.mkdir(exist_ok=True)
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                python_command("fsl_tui.study.background", str(self._files.root)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._files.root,
                **detached(),
            )


def in_foreground(
    files: Files, new_executor: Callable[[], Executor], announce: Announce, steer: Steer, stay: bool
) -> bool:
    """Work through the queue, taking it over from the background. Return False if another such call has it.

    With `stay`, wait for more jobs once the queue is empty.
    """
    try:
        lock = FileLock(files.foreground_lock).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        return False
    with lock:
        supervise(files, new_executor, announce, steer, stay, background=False)
    return True


def _has_work(files: Files, database: Database) -> bool:
    with database.read() as session:
        return queue.has_pending(session) and not files.pause.exists()


def supervise(
    files: Files,
    new_executor: Callable[[], Executor],
    announce: Announce,
    steer: Steer,
    stay: bool,
    background: bool,
) -> None:
    """Work until the queue is empty. In the `background`, give way to any other supervisor."""

    def should_yield() -> bool:
        return background and is_locked(files.foreground_lock)

    with closing(Database(files.database)) as database:
        # Look again after letting go: a client may have added jobs, seen the lock held and started nobody.
        while stay or _has_work(files, database):
            try:
                lock = FileLock(files.supervisor_lock).acquire(timeout=LOCK_SECONDS if background else -1)
            except Timeout:
                return
            with lock:
                if should_yield():
                    return
                try:
                    with closing(new_executor()) as executor:
                        Supervisor(files, database, executor, announce, steer).run(stay, should_yield)
                except (OSError, DatabaseError):
                    if not (reason := files.why_full()):
                        raise
                    announce(reason)  # the workers are stopped until there is room
                    while files.why_full() and not should_yield():
                        time.sleep(FULL_DISK_SECONDS)
