"""The job table as a queue. Every function works inside its caller's transaction."""

import json
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import exists, func, insert
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.jobs import EmbedPublishedSpec, Network
from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.core.specs.published import LOCAL, backbone_name
from fsl_tui.storage.db.tables import PENDING, STOPPED, Job, Need, Run, State, among

MAX_DEATHS = 6
RACE = "race"  # the kind of job that waits in the queue while it adds others. See study/race.py


@dataclass(frozen=True)
class NewJob:
    key: str
    kind: str
    label: str
    spec: str
    work: float
    needs: tuple[str, ...] = ()  # the keys of the jobs that must be done first
    infeasible: str | None = None  # why it can never run


@dataclass(frozen=True)
class Claim:
    """One attempt at a job. Writes under a claim that has been cancelled or superseded are ignored."""

    job_id: int
    attempt: int
    key: str  # since the id of a job that was removed may be given to another


def by_key(session: Session, keys: Iterable[str]) -> dict[str, Job]:
    return {job.key: job for job in session.exec(select(Job).where(among(Job.key, keys)))}


def by_id(session: Session, ids: Iterable[int]) -> list[Job]:
    return list(session.exec(select(Job).where(among(Job.id, map(int, ids))).order_by(col(Job.id))))


def named(session: Session, ids: Collection[int] | None, otherwise: Collection[State] = ()) -> Sequence[Job]:
    """Return the jobs whose ids a user gave, which must exist. For None, return all in the given states."""
    if ids is None:
        return in_state(session, otherwise)
    jobs = by_id(session, (job_id for job_id in ids if 0 < job_id < 2**63))
    if missing := set(ids) - {job.id for job in jobs}:
        raise InputError(f"There is no job {min(missing)}. `fsl-tui status --all` lists them.")
    return jobs


def in_state(session: Session, states: Collection[State]) -> Sequence[Job]:
    """Return the jobs in these states, in the order in which they would run."""
    query = select(Job).where(col(Job.state).in_(states)).order_by(col(Job.position), col(Job.id))
    return session.exec(query).all()


def head(session: Session, state: State, most: int) -> Sequence[Job]:
    """Return the next jobs of a pending state, or the latest of another."""
    order = col(Job.position) if state in PENDING else col(Job.finished_at).desc()
    return session.exec(select(Job).where(Job.state == state).order_by(order, col(Job.id)).limit(most)).all()


def work_left(session: Session) -> Sequence[tuple[str, float]]:
    """Return the kind and the remaining work of each queued job."""
    query = select(Job.kind, Job.work * (1 - Job.progress)).where(Job.state == State.QUEUED)
    return session.exec(query).all()


def counts(session: Session) -> dict[State, int]:
    by_state = dict(session.exec(select(Job.state, func.count()).group_by(Job.state)).all())
    return {state: by_state.get(state, 0) for state in State}


def has_pending(session: Session) -> bool:
    return session.exec(select(Job.id).where(col(Job.state).in_(PENDING)).limit(1)).first() is not None


def add(session: Session, jobs: Sequence[NewJob], device: str) -> dict[str, int]:
    """Add what is missing and queue again what was stopped. Return every job's id by its key."""
    known = by_key(session, (job.key for job in jobs))
    for new in jobs:
        if new.kind == RACE and (race := known.get(new.key)) and race.state not in PENDING:
            _requeue(race)
            race.spec, race.label, race.progress = new.spec, new.label, 0.0
    for job in known.values():
        if job.state in STOPPED:
            _requeue(job)
        if job.state == State.QUEUED:
            job.wanted_device = device
    last = session.exec(select(func.max(Job.id))).one() or 0
    fresh = [job for job in jobs if job.key not in known]
    ids = {key: job.id for key, job in known.items()} | {job.key: last + n for n, job in enumerate(fresh, 1)}
    rows = [
        {"id": ids[job.key], "key": job.key, "kind": job.kind, "label": job.label, "spec": job.spec}
        | {"state": State.INFEASIBLE if job.infeasible else State.QUEUED, "error": job.infeasible}
        | {"wanted_device": device, "work": job.work}
        for job in fresh
    ]
    needs = [{"job_id": ids[job.key], "needed_id": ids[key]} for job in fresh for key in job.needs]
    for table, values in ((Job, rows), (Need, needs)):
        if values:
            session.connection().execute(insert(table), values)
    return ids


def to_front(session: Session, jobs: Sequence[Job]) -> list[Job]:
    """Move the queued ones of `jobs`, and of what they need, ahead of all others."""
    first = session.exec(select(func.min(Job.position))).one() or 0
    moved = _with_related(session, jobs, [State.QUEUED], downstream=False)
    for job in moved:
        job.position = first - 1
    return moved


def runnable(session: Session, devices: Collection[str] | None = None) -> Job | None:
    """Return the first queued job that waits for nothing and asks for one of `devices` (default: any)."""
    needed = aliased(Job)
    waits = exists().where(
        col(Need.job_id) == Job.id, col(Need.needed_id) == needed.id, col(needed.state) != State.DONE
    )
    query = select(Job).where(Job.state == State.QUEUED, Job.kind != RACE, ~waits)
    if devices is not None:
        query = query.where(col(Job.wanted_device).in_(devices))
    return session.exec(query.order_by(col(Job.position), col(Job.id)).limit(1)).first()


def due_races(session: Session) -> Sequence[Job]:
    """Return the races whose round has ended."""
    other, awaited = aliased(Job), func.json_each(Job.spec, "$.awaited").table_valued("value")
    waits = (
        exists().select_from(awaited).where(col(other.key) == awaited.c.value, col(other.state).in_(PENDING))
    )
    return session.exec(select(Job).where(Job.state == State.QUEUED, Job.kind == RACE, ~waits)).all()


def update_race(
    session: Session, key: str, spec: str, label: str, end: State | None, cause: str | None
) -> None:
    """Store how a race stands, unless it was cancelled meanwhile."""
    for job in session.exec(select(Job).filter_by(key=key, state=State.QUEUED)):
        job.spec, job.label, job.progress = spec, label, float(end == State.DONE)
        if end:
            _stop(job, end, cause)


def is_needed(session: Session, job: Job) -> bool:
    return session.exec(select(Need.job_id).where(Need.needed_id == job.id).limit(1)).first() is not None


def claim(job: Job, device: str) -> Claim:
    job.state, job.device, job.started_at = State.RUNNING, device, time.time()
    job.attempt += 1
    return Claim(job.id, job.attempt, job.key)


def held(session: Session, claim: Claim) -> Job | None:
    """Return the claim's job, if the claim still holds."""
    job = session.get(Job, claim.job_id)
    return (
        job if job and job.state == State.RUNNING and Claim(job.id, job.attempt, job.key) == claim else None
    )


def finish(job: Job, outcome: Outcome) -> None:
    job.sqlmodel_update(outcome.environment.model_dump())
    job.state, job.progress, job.seconds, job.finished_at = State.DONE, 1.0, outcome.seconds, time.time()


def fail(session: Session, job: Job, cause: str) -> None:
    """Fail a job and what depends on it, and nothing else."""
    _stop(job, State.FAILED, cause)
    for dependent in _with_related(session, [job], [State.FAILED, State.QUEUED], downstream=True):
        if dependent.state == State.QUEUED:
            _stop(dependent, State.FAILED, f"It needs job {job.id}, which failed: {cause}")


def died(session: Session, job: Job, cause: str) -> None:
    """Queue a job again after its worker's death, or fail it if it keeps dying without getting further."""
    job.deaths += 1
    if job.deaths < MAX_DEATHS:
        job.state = State.QUEUED
    else:
        fail(session, job, f"Its worker died {MAX_DEATHS} times without progress. The last time, {cause}")


def release_running(session: Session) -> None:
    """Put running jobs back in the queue. Only the holder of the supervisor's lock may call this."""
    for job in in_state(session, [State.RUNNING]):
        job.state = State.QUEUED


def cancel(session: Session, jobs: Sequence[Job]) -> list[Job]:
    """Cancel those of `jobs` that are pending, and what depends on them."""
    cancelled = _with_related(session, jobs, PENDING, downstream=True)
    for job in cancelled:
        _stop(job, State.CANCELLED, None)
    return cancelled


def retry(session: Session, jobs: Sequence[Job]) -> list[Job]:
    """Queue the stopped ones of `jobs` again, with what stopped because of them and what they need."""
    affected = _with_related(session, jobs, STOPPED, downstream=True)
    retried = _with_related(session, affected, STOPPED, downstream=False)
    for job in retried:
        _requeue(job)
    return retried


def redo(job: Job) -> None:
    """Run a finished job again, because the file that it made is gone."""
    _requeue(job)
    job.progress = 0.0


def _stop(job: Job, state: State, cause: str | None) -> None:
    job.state, job.error, job.finished_at = state, cause, time.time()


def _requeue(job: Job) -> None:
    job.state, job.error, job.deaths, job.finished_at = State.QUEUED, None, 0, None


def _with_related(
    session: Session, jobs: Iterable[Job], states: Collection[State], downstream: bool
) -> list[Job]:
    """Return the jobs in these states: of `jobs`, and of all that depend on those, or that they depend on."""
    start, end = (Need.needed_id, Need.job_id) if downstream else (Need.job_id, Need.needed_id)
    related = frontier = {job.id for job in jobs if job.state in states}
    while frontier:
        frontier = set(session.exec(select(end).where(among(start, frontier)))) - related
        related = related | frontier
    return [job for job in by_id(session, related) if job.state in states]


def embedding_specs(session: Session, imported: bool = True) -> list[EmbedPublishedSpec]:
    """Return what published networks have been asked to embed, the oldest job first, in any state.

    Without `imported`, return only the jobs that have run here or are about to.
    """
    query = select(Job.spec).where(Job.kind == "embed_published").order_by(col(Job.id))
    here = (col(Job.attempt) > 0) | col(Job.state).in_(PENDING)
    specs = session.exec(query if imported else query.where(here))
    return list(map(EmbedPublishedSpec.model_validate_json, specs))


def kept_backbones(session: Session) -> dict[str, Network]:
    """Return the latest use of each folder or weights file that was a backbone here, by its name in runs."""
    latest = (
        select(func.max(Run.job_id)).where(col(Run.backbone).startswith(f"{LOCAL}:")).group_by(Run.backbone)
    )
    specs = session.exec(select(Job.spec).where(col(Job.id).in_(latest)))
    networks = (Network.model_validate(json.loads(spec)["network"]) for spec in specs)
    return {backbone_name(network.published): network for network in networks if network.published}
