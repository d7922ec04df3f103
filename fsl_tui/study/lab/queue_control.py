"""Watch, steer and run the queue."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlmodel import Session

from fsl_tui.core.errors import InputError, writing
from fsl_tui.core.extras import why_no_cluster
from fsl_tui.storage import queue
from fsl_tui.storage.files import is_locked
from fsl_tui.storage.tables import PENDING, Job, State
from fsl_tui.study.jobs.costs import Pace
from fsl_tui.study.jobs.local import LocalExecutor
from fsl_tui.study.jobs.service import in_foreground
from fsl_tui.study.jobs.slots import asked_workers, cpu_workers
from fsl_tui.study.lab.workspace import Workspace

if TYPE_CHECKING:
    from distributed import Security
    from distributed.deploy import Cluster

PAUSED = "The queue is paused. `fsl-tui resume` continues it."
_WAIT_SECONDS = 0.25


@dataclass(frozen=True)
class Status:
    """Some jobs at one moment, in the order in which they run."""

    jobs: Sequence[Job]
    pace: Pace
    removed: int = 0  # jobs that `wait` was waiting for, and that went with their study

    def in_state(self, *states: State) -> list[Job]:
        return [job for job in self.jobs if job.state in states]

    @property
    def pending(self) -> list[Job]:
        return self.in_state(*PENDING)

    @property
    def seconds_left(self) -> float:
        return self.pace.together(map(self.pace.left, self.pending))


Wait = Callable[[Iterable[int]], Status]  # Lab.wait, or something that shows progress around it


class QueueControl(Workspace):
    def wake(self) -> None:
        """Start the background worker if jobs are pending and it isn't running."""
        if not self.read_only:
            self._launcher.ensure()

    @property
    def paused(self) -> bool:
        return self.files.pause.exists()

    @property
    def hindrance(self) -> str | None:
        """Why no job runs, if something stops them."""
        if self.files.full:
            return f"No job starts from this workspace: {self.files.how_to_make_room()}."
        if self.read_only:
            return "The workspace is read-only, so no job starts from here."
        return PAUSED if self.paused else self.files.why_full()

    @property
    def unattended(self) -> bool:
        """Nothing runs the queue, and nothing will start in the background."""
        return not self.read_only and asked_workers() == 0 and not is_locked(self.files.supervisor_lock)

    def pause(self) -> None:
        """Put running jobs back in the queue, with their saved progress, and start none until `resume`."""
        self.files.require_writable()
        with writing(self.files.pause):
            self.files.pause.touch()

    def resume(self) -> None:
        """Go on with a paused queue."""
        self.files.require_writable()
        self.files.pause.unlink(missing_ok=True)
        self.wake()

    def to_front(self, job_ids: Collection[int]) -> list[Job]:
        """Run these jobs next, with what they need. Returns those that moved."""
        with self._database.write() as session:
            return queue.to_front(session, _jobs(session, job_ids))

    def status(
        self, job_ids: Iterable[int] | None = None, states: Collection[State] = tuple(State)
    ) -> Status:
        """The given jobs, or all that are in one of `states`.

        Each of the result's `jobs` has an `id`, a `state` and an `error`.
        """
        with self._read() if job_ids is None else self._database.read() as session:
            jobs = queue.in_state(session, states) if job_ids is None else queue.by_id(session, job_ids)
            return Status(jobs, Pace.of(session))

    def head_of_queue(self, most: int) -> Status:
        """Up to `most` jobs of each state: the next of those that wait, and the latest of the others."""
        with self._read() as session:
            return Status(
                [job for state in State for job in queue.head(session, state, most)], Pace.of(session)
            )

    def seconds_left(self) -> float:
        """As `status().seconds_left`, without reading every job of a long queue."""
        with self._read() as session:
            pace, running = Pace.of(session), queue.in_state(session, [State.RUNNING])
            waiting = [pace.seconds(kind, work) for kind, work in queue.work_left(session)]
        return pace.together([*map(pace.left, running), *waiting])

    def counts(self) -> dict[State, int]:
        with self._read() as session:
            return queue.counts(session)

    def wait(
        self, job_ids: Iterable[int] | None = None, watch: Callable[[Status], None] = lambda _: None
    ) -> Status:
        """Wait until the given jobs (default: all that are pending now) have ended, and give their status."""
        status = self.status(job_ids, PENDING)
        while True:
            watch(status)
            if not status.pending:
                return status
            if self.read_only:
                raise self.files.refusal()
            self.wake()
            time.sleep(_WAIT_SECONDS + len(status.pending) / 5000)  # a long queue is slow to read
            update = self.status(job.id for job in status.pending)
            now = {job.key: job for job in update.jobs}  # it lacks any that were removed with their study
            jobs = (now.get(job.key) if job.state in PENDING else job for job in status.jobs)
            left = list(filter(None, jobs))
            status = Status(left, update.pace, status.removed + len(status.jobs) - len(left))

    def work(
        self,
        workers: int | None = None,
        stay: bool = False,
        announce: Callable[[str], None] = print,
        dask: "str | Cluster | None" = None,
        security: "Security | None" = None,
    ) -> bool:
        """Run the queue from this process: on this machine, or on a Dask cluster.

        `dask` is a cluster object, which brings its own TLS keys, or a scheduler's address. The keys for an
        address come from `security`, or else from Dask's configuration.

        It takes over from the background. Returns False if another such call is running the queue.
        """
        self.files.require_writable()
        if dask is None:
            if security is not None:
                raise InputError("`security` is for a Dask cluster. Give the scheduler's address as `dask`.")
            return in_foreground(self.files, lambda: LocalExecutor(workers or cpu_workers()), announce, stay)
        if reason := why_no_cluster():
            raise InputError(reason)
        if workers:
            raise InputError(
                "--workers is for this machine. On a cluster, each Dask worker's threads decide."
            )
        from fsl_tui.study.jobs.cluster import DaskExecutor, connect

        with connect(dask, security) as client:
            return in_foreground(
                self.files, lambda: DaskExecutor(client, self.files, announce), announce, stay
            )

    def job(self, job_id: int) -> Job:
        with self._database.read() as session:
            return _jobs(session, [job_id])[0]

    def log(self, job_id: int) -> str:
        """The text of a job's log, with the traceback if it crashed."""
        path = self.files.log(self.job(job_id).id)
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def cancel(self, job_ids: Collection[int] | None = None) -> list[Job]:
        """Cancel these jobs (default: all pending) and what depends on them. Returns those that it did."""
        with self._database.write() as session:
            jobs = queue.in_state(session, PENDING) if job_ids is None else _jobs(session, job_ids)
            return queue.cancel(session, jobs)

    def retry(self, job_ids: Collection[int] | None = None) -> list[Job]:
        """Queue these jobs (default: all failed) again. Returns those that it did."""
        with self._database.write() as session:
            jobs = queue.in_state(session, [State.FAILED]) if job_ids is None else _jobs(session, job_ids)
            retried = queue.retry(session, jobs)
        self.wake()
        return retried


def _jobs(session: Session, job_ids: Collection[int]) -> list[Job]:
    jobs = queue.by_id(session, (job_id for job_id in job_ids if 0 < job_id < 2**63))
    if missing := set(job_ids) - {job.id for job in jobs}:
        raise InputError(f"There is no job {min(missing)}. `fsl-tui status --all` lists them.")
    return jobs
