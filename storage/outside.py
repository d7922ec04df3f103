"""The job of outside scores, which is done from the start."""

import time
from importlib.metadata import version

from sqlalchemy import delete
from sqlmodel import Session, col, select

from fsl_tui.core.specs.choices import REFERENCES
from fsl_tui.core.specs.outcomes import Scores
from fsl_tui.core.specs.outside import OutsideSpec
from fsl_tui.storage import queue
from fsl_tui.storage.db import outcomes
from fsl_tui.storage.db.tables import Detail, Episode, Job, Run, Score, State
from fsl_tui.storage.queue import NewJob


def names(session: Session) -> list[tuple[str, str]]:
    """The regime and the name of each published network and of each set of outside scores."""
    query = select(Run.regime, Run.backbone).where(col(Run.regime).in_(REFERENCES)).distinct()
    return list(session.exec(query))


def put(session: Session, spec: OutsideSpec, label: str, scores: Scores) -> Job:
    """In place of any scores that the job had, so that its runs keep their numbers and their studies."""
    queue.add(session, [NewJob(spec.key, spec.kind, label, spec.to_json(), work=0.0)], "auto")
    job = queue.by_key(session, [spec.key])[spec.key]
    job.spec, job.versions = spec.to_json(), {"fsl-tui": version("fsl-tui")}
    job.state, job.progress, job.finished_at = State.DONE, 1.0, time.time()
    for table in (Score, Detail, Episode):
        session.connection().execute(delete(table).where(col(table.job_id) == job.id))
    outcomes.store_scores(session, job.id, scores)
    return job
