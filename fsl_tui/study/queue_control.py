"""Add planned work to the queue, watch it, and keep it running. This is `lab.queue`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from sqlmodel import Session

from fsl_tui.core.errors import writing
from fsl_tui.core.processes import asked_workers
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.jobs import RaceSpec
from fsl_tui.storage import artifacts, weights
from fsl_tui.storage.db import datasets, queue, recording, runs, studies
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.tables import PENDING, Job, State
from fsl_tui.storage.files import is_locked
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.kinds import required_output
from fsl_tui.study.jobs.supervisor import Launcher
from fsl_tui.study.planning.estimate import Pace
from fsl_tui.study.planning.graph import JobGraph
from fsl_tui.study.planning.network_trial import require_sound_networks
from fsl_tui.study.planning.plan import Plan, Receipt

PAUSED = "The queue is paused. `fsl-tui resume` continues it."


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
    def races(self) -> list[RaceSpec]:
        return [RaceSpec.model_validate_json(job.spec) for job in self.jobs if job.kind == queue.RACE]

    @property
    def seconds_left(self) -> float:
        return self.pace.together(map(self.pace.left, self.pending))

    def updated(self, fresh: "Status") -> "Status":
        """Return this status with its pending jobs as `fresh` has them. One that it lacks was removed."""
        by_key = {job.key: job for job in fresh.jobs}
        jobs = list(filter(None, (by_key.get(job.key) if job.state in PENDING else job for job in self.jobs)))
        return Status(jobs, fresh.pace, self.removed + len(self.jobs) - len(jobs))


Wait = Callable[[Iterable[int]], Status]  # Lab.wait, or something that shows progress around it


@dataclass(frozen=True)
class QueueControl:
    """With a `study`, its figures are of that study's jobs alone."""

    files: Files
    database: Database
    launcher: Launcher
    study: str | None = None

    def wake(self) -> None:
        """Start the background worker if jobs are pending and it isn't running."""
        if not self.database.read_only:
            self.launcher.ensure()

    @property
    def paused(self) -> bool:
        return self.files.pause.exists()

    @property
    def hindrance(self) -> str | None:
        """Why no job runs, if something stops them."""
        if self.files.full:
            return f"No job starts from this workspace: {self.files.how_to_make_room()}."
        if self.database.read_only:
            return "The workspace is read-only, so no job starts from here."
        return PAUSED if self.paused else self.files.why_full()

    @property
    def unattended(self) -> bool:
        """Whether nothing runs the queue, and nothing will start in the background."""
        return not (self.database.read_only or asked_workers() != 0 or is_locked(self.files.supervisor_lock))

    def job(self, job_id: int) -> Job:
        """Return a job of any study, or raise InputError."""
        with self.database.read() as session:
            return queue.named(session, [job_id])[0]

    def head(self, most: int) -> Status:
        """Return up to `most` jobs of each state: the next pending ones, and the latest of the others."""
        with self.database.read(self.study) as session:
            jobs = [job for state in State for job in queue.head(session, state, most)]
            return Status(jobs, Pace.of(session))

    def with_races_jobs(self, status: Status) -> Status:
        """Return the status with the jobs that its races have added since."""
        added = {key for race in status.races for key in race.awaited}
        if not (added := added and added - {job.key for job in status.jobs}):
            return status
        with self.database.read() as session:
            jobs = sorted(queue.by_key(session, added).values(), key=lambda job: job.id)
        return replace(status, jobs=[*status.jobs, *jobs])

    def seconds_left(self) -> float:
        """Return the time that the pending jobs need, without reading every job of a long queue."""
        with self.database.read(self.study) as session:
            pace, running = Pace.of(session), queue.in_state(session, [State.RUNNING])
            waiting = [pace.seconds(kind, work) for kind, work in queue.work_left(session)]
        return pace.together([*map(pace.left, running), *waiting])

    def counts(self) -> dict[State, int]:
        with self.database.read(self.study) as session:
            return queue.counts(session)

    def add(self, plan: Plan, parts: PartStore) -> Receipt:
        """Copy the plan's weights and code into the workspace, add its jobs, and file each study's runs."""
        weights.keep(self.files, plan.networks)
        require_sound_networks(plan, self.files)
        with writing(self.files.parts):
            parts.keep(plan.snapshots)
        with self.database.write() as session:
            job_ids = _add_jobs(session, plan.graph, plan.device)
            grids = recording.add_runs(session, plan.graph.runs, job_ids)
            for number, study in enumerate(plan.studies):
                its_runs = compress(plan.graph.runs, (n == number for n in plan.graph.run_studies))
                studies.add(session, study.name, studies.run_ids(session, (run.key for run in its_runs)))
        self.wake()
        return Receipt(plan, sorted(job_ids.values()), grids)

    def add_first(self, graph: JobGraph, device: DeviceChoice) -> list[Job]:
        """Put jobs at the front of the queue, and return them. A done job whose file is lost runs again."""
        with self.database.write() as session:
            job_ids = _add_jobs(session, graph, device)
            runs.add_descriptions(session, graph.descriptions, job_ids)
            jobs = queue.by_id(session, job_ids.values())
            for job in jobs:
                output = required_output(job.kind, job.key, self.files)
                if job.state == State.DONE and output and artifacts.read(output) is None:
                    queue.redo(job)
            queue.to_front(session, jobs)
        return jobs


def _add_jobs(session: Session, graph: JobGraph, device: DeviceChoice) -> dict[str, int]:
    for dataset in graph.datasets:
        if dataset.builtin:
            datasets.register(session, dataset)
    return queue.add(session, list(graph.jobs.values()), device)
