"""What enqueuing some studies would do: their jobs, which of them are cached, and the time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise

from fsl_tui.core.datasets.dataset import Dataset
from fsl_tui.core.datasets.pool import Pool
from fsl_tui.core.errors import InputError
from fsl_tui.core.networks.finding import FoundNetwork
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.core.specs.study import Study
from fsl_tui.storage import embeddings, queue
from fsl_tui.storage.database import Database
from fsl_tui.storage.dataset_store import DatasetStore
from fsl_tui.storage.files import Files
from fsl_tui.storage.parts import PartStore
from fsl_tui.storage.queue import NewJob
from fsl_tui.storage.reading import Grid
from fsl_tui.storage.tables import STOPPED, State
from fsl_tui.study.jobs import lineups, notices, protocol, speed_trial
from fsl_tui.study.jobs.costs import Pace
from fsl_tui.study.jobs.expansion import Resolved, expand
from fsl_tui.study.jobs.graph import Graph
from fsl_tui.study.jobs.idle_options import idle_device, idle_options
from fsl_tui.study.jobs.pin_notes import pin_notes
from fsl_tui.study.jobs.published_rows import PublishedRows
from fsl_tui.study.jobs.slots import asked_workers

_WORTH_A_TRIAL = 60  # seconds


@dataclass(frozen=True)
class PlannedJob:
    job: NewJob
    stored: State | None  # None: not in the queue yet
    seconds: float  # still to compute

    @property
    def fate(self) -> str:
        """What enqueuing does about it."""
        if self.job.infeasible:
            return "infeasible"
        if self.stored is None or self.stored in STOPPED:
            return "new"
        return "cached" if self.stored is State.DONE else "queued"


@dataclass(frozen=True)
class Plan:
    studies: Sequence[Study]
    device: DeviceChoice
    targets: list[Dataset]
    sources: list[Pool]
    graph: Graph
    jobs: list[PlannedJob]
    seconds: float
    seconds_by_study: list[float]  # a job that several need counts for the first
    measured: bool  # whether `seconds` rests on jobs that ran in this workspace
    timed: bool  # whether it rests on a short trial of this machine instead
    notes: list[str]
    idle: list[str]  # those of the notes that name options without effect
    snapshots: list[Snapshot]  # of the parts from outside, as they were at this moment
    networks: list[FoundNetwork]  # the published ones

    def count(self, fate: str) -> int:
        return sum(job.fate == fate for job in self.jobs)


@dataclass(frozen=True)
class Receipt:
    plan: Plan
    job_ids: list[int]
    grids: list[Grid]


def plan_studies(
    studies: Sequence[Study], data: DatasetStore, parts: PartStore, database: Database, trial: bool = False
) -> Plan:
    devices = {study.device for study in studies}
    if len(devices) != 1:
        raise InputError("Give one or more studies, all for the same device.")
    notes: list[str] = []
    found = {
        named: parts.find(*named) for named in dict.fromkeys(n for study in studies for n in study.parts())
    }
    snapshots = [own for own in found.values() if isinstance(own, Snapshot)]
    notes += filter(None, map(parts.why_new, snapshots))

    files = Files(database.path.parent)
    with database.read() as session:
        rows = PublishedRows(files, parts, embeddings.queued(session))
    resolved = [
        Resolved(
            study,
            _sources_by_target(study, data, notes),
            lineups.lineups(study, found),
            lineups.recipes(study, found),
            rows.networks(study.published),
        )
        for study in studies
    ]
    used: set[Dataset] = set()
    for own in resolved:
        sources = [member for pools in own.sources.values() for pool in pools for member in pool.members]
        notes += protocol.notes(own.study, list(own.sources), sources)
        used.update(own.sources, sources)
    graph = expand(resolved, data.overlap, rows)
    pins = (pin for study in studies for pin in study.pins)
    notes += pin_notes(pins, data, used, snapshots + rows.snapshots, rows.found)
    notes += notices.before_work(files, studies[0].device)
    with database.read() as session:
        stored, pace = queue.by_key(session, graph.jobs), Pace.of(session)
    idle = [*chain(*map(idle_options, resolved)), *idle_device(studies[0].device, stored.values())]
    timed = (
        _timed(pace, studies[0].device, [job.work for key, job in graph.jobs.items() if key not in stored])
        if trial
        else None
    )
    pace = timed or pace
    jobs = [
        PlannedJob(job, State(old.state), pace.left(old))
        if (old := stored.get(key))
        else PlannedJob(job, None, pace.seconds(job.kind, job.work))
        for key, job in graph.jobs.items()
    ]
    columns = [column for own in resolved for column in own.sources.items()]
    return Plan(
        studies,
        devices.pop(),
        targets=list(dict.fromkeys(target for target, _ in columns)),
        sources=list(dict.fromkeys(source for _, sources in columns for source in sources)),
        graph=graph,
        jobs=jobs,
        seconds=pace.together((job.seconds for job in jobs if job.seconds), started=False),
        seconds_by_study=[
            pace.together(job.seconds for job in jobs[start:end]) for start, end in pairwise([0, *graph.ends])
        ],
        measured=pace.measured,
        timed=timed is not None,
        notes=list(dict.fromkeys(idle + notes + rows.notes)),
        idle=list(dict.fromkeys(idle)),
        snapshots=snapshots + rows.snapshots,
        networks=list(rows.found.values()),
    )


def _timed(pace: Pace, device: DeviceChoice, works: Sequence[float]) -> Pace | None:
    if pace.measured or asked_workers() == 0 or pace.together(works) < _WORTH_A_TRIAL:
        return None
    slowness = speed_trial.slowness(device, pace.workers)
    return replace(pace, by_kind={}, overall=slowness) if slowness else None


def _sources_by_target(study: Study, data: DatasetStore, notes: list[str]) -> dict[Dataset, list[Pool]]:
    @cache
    def dataset(name: str) -> Dataset:
        return data.with_versions(data.get(name)) if name in targets else data.get(name)

    def pool(source: str) -> Pool:
        if JOIN in source and not all(name.strip() for name in source.split(JOIN)):
            raise InputError(f"The pool {source!r} lacks a name beside a {JOIN}. Write it as a{JOIN}b.")
        return Pool.of(dataset(data.resolve(name, notes.append)) for name in source.split(JOIN))

    targets = [data.resolve(name, notes.append) for name in study.targets]
    targets += data.candidates() if study.all_targets else []
    named = list(map(pool, study.sources))
    found = {}
    for target in targets:
        singles = data.candidates(target) if study.all_sources else []
        found[dataset(target)] = list(dict.fromkeys(named + [Pool((dataset(name),)) for name in singles]))
    return found
