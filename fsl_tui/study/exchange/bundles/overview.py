"""What a study holds, for people to read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import distinct, func
from sqlmodel import Session, col, select

from fsl_tui.core.specs.runs import RunKey
from fsl_tui.storage import queue, reading
from fsl_tui.storage.db import datasets, studies
from fsl_tui.storage.db.tables import NO_NAME, PENDING, Filing, Job, Run, State, among, jobs_behind
from fsl_tui.storage.reading import RunState


@dataclass(frozen=True)
class StudyListing:
    name: str | None  # None for the runs that were queued without one
    runs: int
    done: int
    pending: int
    targets: int
    learners: int
    last_finished: datetime | None


@dataclass(frozen=True)
class Contents:
    name: str | None
    runs: list[RunState]
    shared_with: dict[str | None, int]  # how many of the runs each other study has
    datasets: list[tuple[str, str, bool]]  # the name, the hash, and whether the images are here
    seconds: float
    machines: list[str]  # each device's kind and software that computed some of it


def listing(session: Session) -> list[StudyListing]:
    query = select(func.count()).select_from(Run).join(Job, col(Job.id) == Run.job_id)
    figures = query.add_columns(
        func.count().filter(col(Job.state) == State.DONE),
        func.count().filter(col(Job.state).in_(PENDING)),
        func.count(distinct(col(Run.target))),
        func.count(distinct(col(Run.arch))),
        func.max(Job.finished_at),
    )
    found = []
    for study in (*studies.names(session), NO_NAME):
        runs, done, pending, targets, learners, last = session.execute(
            figures.where(studies.has(study))
        ).one()
        when = last and datetime.fromtimestamp(int(last)).astimezone()
        found.append(StudyListing(study or None, runs, done, pending, targets, learners, when))
    return [own for own in found if own.runs]


def contents(session: Session, study: str) -> Contents:
    runs = reading.runs(session, studies.has(study))
    ids = among(Filing.run_id, (item.run.id for item in runs))
    others = session.exec(select(Filing.study).where(ids, Filing.study != study))
    held = {dataset.info.content for dataset in datasets.registered(session).values()}
    jobs = queue.by_id(session, jobs_behind(session, studies.has(study)))
    return Contents(
        study or None,
        runs,
        dict(Counter(other or None for other in others).most_common()),
        [(name, content, content in held) for name, content in data_of(item.key for item in runs)],
        sum(job.seconds or 0 for job in jobs),
        sorted({_machine(job) for job in jobs if job.hardware}),
    )


def data_of(runs: Iterable[RunKey]) -> list[tuple[str, str]]:
    """The name and the hash of each dataset that they use, alone or in a pool."""
    used = {data for run in runs for data in (run.target, run.source) if data}
    return sorted({pair for data in used for pair in zip(data.names, data.contents, strict=True)})


def _machine(job: Job) -> str:
    versions = (f"{package} {version}" for package, version in (job.versions or {}).items())
    return ", ".join([str(job.hardware), str(job.precision), *versions])
