"""Take runs out of a study, and delete whatever nothing else needs."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import delete, func
from sqlmodel import Session, col, select

from fsl_tui.core.errors import InputError
from fsl_tui.storage import comparisons, queue
from fsl_tui.storage.db import datasets, studies
from fsl_tui.storage.db.tables import (
    NO_NAME,
    OF_A_JOB,
    OF_A_RUN,
    PENDING,
    Filing,
    Job,
    Run,
    Score,
    SettingRow,
    among,
    jobs_behind,
    with_needs,
)
from fsl_tui.storage.workspace import Files
from fsl_tui.study.results import recording


@dataclass(frozen=True)
class Removal:
    run_ids: list[int]  # that leave the study
    deleted: list[int]  # those of them that no other study has
    finished: int  # how many of the deleted have a result
    kept_by: dict[str | None, int]  # how many of the rest each other study has. None has no name
    job_ids: list[int]  # deleted too
    pending: int  # how many of those jobs are queued or running
    seconds: float  # that those jobs have computed for
    file_bytes: int  # of their files, which `gc` then removes


def plan(session: Session, files: Files, study: str, only: Collection[int] | None) -> Removal:
    run_ids = list(session.exec(select(Run.id).where(studies.has(study)).order_by(col(Run.id))))
    if only is not None:
        if strangers := set(only) - set(run_ids):
            raise _not_in(session, study, min(strangers))
        run_ids = sorted(set(only))
    elsewhere = session.exec(select(Filing).where(among(Filing.run_id, run_ids), Filing.study != study)).all()
    deleted = sorted(set(run_ids) - {filing.run_id for filing in elsewhere})
    going = among(Run.id, deleted)

    # A job that no run leads to is a recommendation's, and may need the same checkpoints.
    behind = jobs_behind(session, going)
    others = set(session.exec(select(Job.id))) - behind
    jobs = queue.by_id(session, behind - with_needs(session, others) - jobs_behind(session, ~going))
    paths = (path for job in jobs for path in files.of_job(job.key))
    return Removal(
        run_ids,
        deleted,
        finished=session.exec(
            select(func.count()).select_from(Run).join(Score, col(Score.job_id) == Run.job_id).where(going)
        ).one(),
        kept_by=dict(Counter(filing.study or None for filing in elsewhere).most_common()),
        job_ids=[job.id for job in jobs],
        pending=sum(job.state in PENDING for job in jobs),
        seconds=sum(job.seconds or 0 for job in jobs),
        file_bytes=sum(path.stat().st_size for path in paths if path.exists()),
    )


def carry_out(session: Session, files: Files, study: str, removal: Removal) -> None:
    """The supervisor stops a running job when it finds the job gone."""
    execute = session.connection().execute
    beside = comparisons.runs_beside(session, among(Run.id, removal.deleted))
    execute(delete(Filing).where(col(Filing.study) == study, among(Filing.run_id, removal.run_ids)))
    for table in OF_A_RUN:
        execute(delete(table).where(among(table.c.run_id, removal.deleted)))
    execute(delete(Run).where(among(Run.id, removal.deleted)))
    for table in OF_A_JOB:
        execute(delete(table).where(among(table.c.job_id, removal.job_ids)))
    execute(delete(Job).where(among(Job.id, removal.job_ids)))
    execute(delete(SettingRow).where(col(SettingRow.id).not_in(select(Run.setting_id))))
    datasets.forget_unused(session.connection())
    recording.refresh(session, beside)
    for job_id in removal.job_ids:  # not left to `gc`, since a later job may get the same number
        files.log(job_id).unlink(missing_ok=True)


def _not_in(session: Session, study: str, run_id: int) -> InputError:
    if session.exec(select(Run.id).where(among(Run.id, [run_id]))).first() is None:
        return InputError(f"There is no run {run_id}. `fsl-tui results` lists the finished ones.")
    homes = session.exec(select(Filing.study).where(Filing.run_id == run_id, Filing.study != NO_NAME)).all()
    if not homes:
        return InputError(f"Run {run_id} isn't in the study {study}. It has no name, so give none.")
    return InputError(f"Run {run_id} is in the study {homes[0]}. Give that name to remove it.")
