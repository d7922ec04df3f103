"""The one process a workspace that hands out jobs and stores what they return.

It holds a file lock, which the system releases however the process ends. So whoever gets the lock knows
that every job marked as running is an orphan, with no lease to time out and no process id to trust.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout
from sqlmodel import Session

from core.spec import DeviceChoice
from core.words import duration
from fsl_tui.jobs.costs import cpu_workers
from fsl_tui.jobs.executor import CannotStart, Executor
from fsl_tui.jobs.local import LocalExecutor
from fsl_tui.jobs.messages import Advanced, Died, Event, Failed, Finished, Logged, Saved, Task
from storage import queue, runs
from storage.database import Database
from storage.files import Files
from storage.queue import Claim
from storage.tables import Job, State

POLL_SECONDS = 0.2
# Long enough to outlast a client that holds the lock only to see whether it is free.
LOCK_SECONDS = 1.0

Announce = Callable[[str], None]


class Supervisor:
    def __init__(self, files: Files, database: Database, executor: Executor, announce: Announce) -> None:
        self._files, self._database, self._executor, self._announce = files, database, executor, announce
        self._running: set[Claim] = set()

    def run(self, stay: bool = False) -> None:
        """Until the queue is empty or paused, or with `stay` until interrupted."""
        self._files.supervisor_log.parent.mkdir(exist_ok=True)
        self._release_running()
        try:
            while self._step() or stay:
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
        events = self._executor.events(POLL_SECONDS)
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

    def _claim(self, session: Session) -> list[tuple[Claim, Task]]:
        starting = []
        for vacancy in self._executor.vacancies():
            if job := queue.runnable(session, vacancy.serves):
                task = Task(spec=job.spec, device=vacancy.device, root=str(self._files.root))
                starting.append((queue.claim(job, vacancy.device), task))
                self._log(job, f"attempt {job.attempt} on {vacancy.device}: {job.label}")
        served = self._executor.served()
        if served is not None and not starting and not self._running:
            while job := queue.runnable(session, set(DeviceChoice) - served):
                cause = (
                    f"It asks for --device {job.wanted_device}, which no worker has. Enqueue it with another."
                )
                self._fail(session, job, cause)
        return starting

    def _record(self, session: Session, job: Job, event: Event) -> None:
        match event:
            case Advanced():
                job.progress = event.fraction
            case Saved():
                job.deaths = 0
            case Logged():
                self._log(job, event.message)
            case Finished():
                runs.store_outcome(session, job.id, event.outcome)
                queue.finish(job, event.outcome)
                self._log(job, f"done in {duration(event.outcome.seconds)}")
                self._announce(f"job {job.id} done: {job.label}")
            case Failed(lost=str(key)):
                self._log(job, f"{event.cause} Making it again.")
                maker = queue.by_key(session, [key])[key]
                if maker.state == State.DONE:
                    queue.redo(maker)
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


def supervise(files: Files, workers: int, announce: Announce, stay: bool = False) -> bool:
    """Work through the queue. Returns False if another supervisor has it."""
    with closing(Database(files.database)) as database:

        def has_pending() -> bool:
            with database.read() as session:
                return queue.has_pending(session) and not files.pause.exists()

        # Look again after letting go: a client may have added jobs, seen the lock held and started nobody.
        while stay or has_pending():
            try:
                lock = FileLock(files.supervisor_lock).acquire(timeout=LOCK_SECONDS)
            except Timeout:
                return False
            with lock, closing(LocalExecutor(workers)) as executor:
                Supervisor(files, database, executor, announce).run(stay)
    return True


if __name__ == "__main__":
    supervise(Files(Path(sys.argv[1])), cpu_workers(), announce=lambda _: None)
