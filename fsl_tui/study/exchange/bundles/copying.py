"""Copy rows from an unpacked bundle to a workspace. They are matched by their keys."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Table, delete, func, insert, select, update
from sqlmodel import Session, col

from fsl_tui.storage import queue
from fsl_tui.storage.db import datasets, outcomes
from fsl_tui.storage.db.tables import (
    OF_A_DATASET,
    OF_A_JOB,
    OF_A_RUN,
    TABLES,
    Comparison,
    Detail,
    Job,
    Run,
    State,
    among,
)
from fsl_tui.study.exchange.bundles import bundle
from fsl_tui.study.results import recording

_RESULTS = [table for table in OF_A_JOB if table.name in bundle.CARRIED and table.name != "needs"]
# The table whose id a column holds.
_REFERS = {"job_id": "jobs", "needed_id": "jobs", "validation_job_id": "jobs"}
_REFERS |= {"setting_id": "settings", "run_id": "runs"}
_OF_ITS_END = (
    "state",
    "error",
    "progress",
    "started_at",
    "finished_at",
    "seconds",
    "attempt",
    "device",
    "hardware",
    "precision",
    "threads",
    "versions",
)


class Copy:
    """The ids that the bundle's rows have here. New rows keep their order and, if they can, their ids."""

    def __init__(self, theirs: Session, ours: Session) -> None:
        self.theirs, self.ours = theirs, ours
        self.ids: dict[str, dict[int, int]] = {}
        self.new: dict[str, list[int]] = {}  # by their ids in the bundle
        for name in dict.fromkeys(_REFERS.values()):
            table = TABLES[name]
            keys = theirs.execute(select(table.c.key, table.c.id).order_by(table.c.id)).all()
            known = select(table.c.key, table.c.id).where(among(table.c.key, (key for key, _ in keys)))
            here = {row.key: row.id for row in ours.execute(known)}
            last = ours.scalar(select(func.max(table.c.id))) or 0
            self.ids[name], self.new[name] = {}, [own for key, own in keys if key not in here]
            for key, own in keys:
                self.ids[name][own] = here.get(key) or (last := max(own, last + 1))

    def rows(self, table: Table, column: str, ids: Iterable[int]) -> None:
        refers = {
            name: self.ids[to] for name, to in (_REFERS | {"id": table.name}).items() if name in table.c
        }
        found = self.theirs.connection().execute(select(table).where(among(table.c[column], ids)))
        for rows in found.mappings().partitions(500):
            moved = [{**row, **{name: to.get(row[name]) for name, to in refers.items()}} for row in rows]
            self.ours.connection().execute(insert(table), moved)

    def both(self, table: Table, job_id: int) -> tuple[Sequence[Any], Sequence[Any]]:
        """A job's rows in the bundle, and here."""
        query = select(*(own for own in table.c if own.name != "job_id")).order_by(*table.primary_key)
        return (
            self.theirs.execute(query.where(table.c.job_id == job_id)).all(),
            self.ours.execute(query.where(table.c.job_id == self.ids["jobs"][job_id])).all(),
        )


def compare_jobs(copy: Copy) -> tuple[list[Job], list[Job]]:
    """Of the jobs that both have: those that only the bundle has finished, and those whose results differ."""
    done = queue.in_state(copy.theirs, [State.DONE])
    ours = queue.by_key(copy.ours, (job.key for job in done))
    finished = [job for job in done if job.key in ours and ours[job.key].state != State.DONE]
    # A score is a mean of the details, whose last digit may depend on the machine.
    tables = [table for table in _RESULTS if table is not TABLES["scores"]]
    differing = [
        job
        for job in done
        if job.key in ours
        and ours[job.key].state == State.DONE
        and any(a and b and a != b for a, b in (copy.both(table, job.id) for table in tables))
    ]
    return finished, differing


def copy_jobs(copy: Copy, finished: Sequence[Job], differing: Sequence[Job]) -> None:
    """A worker that is at a job which the bundle has finished is stopped, as after `cancel`."""
    execute, ids = copy.ours.connection().execute, copy.ids["jobs"]
    copy.rows(TABLES["jobs"], "id", copy.new["jobs"])
    copy.rows(TABLES["needs"], "job_id", copy.new["jobs"])
    for job in finished:
        execute(update(Job).filter_by(id=ids[job.id]).values(job.model_dump(include=set(_OF_ITS_END))))
    agreeing = ids.keys() - {job.id for job in differing}
    done = agreeing & {job.id for job in queue.in_state(copy.theirs, [State.DONE])} | set(copy.new["jobs"])
    for table in _RESULTS:  # a job from an earlier release may lack the rows of a later table
        execute(delete(table).where(among(table.c.job_id, (ids[job.id] for job in finished))))
        filled = set(
            copy.ours.scalars(select(table.c.job_id).where(among(table.c.job_id, ids.values())).distinct())
        )
        copy.rows(table, "job_id", (own for own in done if ids[own] not in filled))
    scored = among(Detail.job_id, [*copy.new["jobs"], *(job.id for job in finished)])
    for job_id, packed in copy.theirs.execute(
        select(col(Detail.job_id), col(Detail.accuracies)).where(scored)
    ):
        outcomes.store_episodes(copy.ours, ids[job_id], outcomes.unpack(packed).tolist())


def copy_runs(copy: Copy) -> None:
    copy.rows(TABLES["settings"], "id", copy.new["settings"])
    copy.rows(TABLES["runs"], "id", copy.new["runs"])
    for table in OF_A_RUN:
        if table.name in bundle.CARRIED and table.name != "comparisons":
            copy.rows(table, "run_id", copy.new["runs"])
    validated = select(col(Run.id), col(Run.validation_job_id)).where(~among(Run.id, copy.new["runs"]))
    for run_id, job_id in copy.theirs.execute(validated.where(col(Run.validation_job_id).is_not(None))):
        lacking = update(Run).filter_by(id=copy.ids["runs"][run_id], validation_job_id=None)
        copy.ours.connection().execute(lacking.values(validation_job_id=copy.ids["jobs"][job_id]))


def copy_gains(copy: Copy) -> None:
    """They are worked out again, since runs here may complete them.

    Where the bundle's agree but for rounding, which depends on the machine, its digits are kept.
    """
    recording.refresh(copy.ours, copy.ids["runs"].values())
    for theirs in copy.theirs.scalars(select(Comparison).where(among(Comparison.run_id, copy.new["runs"]))):
        if ours := copy.ours.get(Comparison, copy.ids["runs"][theirs.run_id]):
            for name, value in theirs.model_dump().items():
                own = getattr(ours, name)
                if isinstance(value, float) and own is not None and math.isclose(value, own, abs_tol=1e-6):
                    setattr(ours, name, value)
    copy.ours.flush()


def copy_datasets(copy: Copy) -> None:
    """What is known of them without their images. After the runs, and never in place of what is here."""
    for table in OF_A_DATASET:
        if rows := copy.theirs.execute(select(table)).mappings().all():
            copy.ours.connection().execute(insert(table).prefix_with("OR IGNORE"), list(map(dict, rows)))
    datasets.forget_unused(copy.ours.connection())
