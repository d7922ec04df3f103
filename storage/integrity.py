"""Look for damage in the database, and in the files that it refers to."""

from collections.abc import Iterator

from sqlalchemy.exc import DatabaseError
from sqlmodel import Session

from fsl_tui.core.datasets import larger
from fsl_tui.core.datasets.assemble import content_of
from fsl_tui.core.datasets.dataset import Dataset, ImageSet
from fsl_tui.storage.files import Files

_INCOMPLETE = """
    SELECT jobs.id FROM jobs LEFT JOIN scores ON scores.job_id = jobs.id
    WHERE kind IN ('evaluate', 'adapt', 'evaluate_published', 'outside') AND (
        (state = 'done') <> (scores.job_id IS NOT NULL)
        OR coalesce(n_episodes, 0) <> (SELECT count(*) FROM episodes WHERE job_id = jobs.id))"""


def database_faults(session: Session) -> Iterator[str]:
    execute = session.connection().exec_driver_sql
    try:
        yield from (text for (text,) in execute("PRAGMA integrity_check") if text != "ok")
        for table, _, parent, _ in execute("PRAGMA foreign_key_check"):
            yield f"a row of {table} refers to one of {parent} that isn't there"
        for (job_id,) in execute(_INCOMPLETE):
            yield f"the episodes of job {job_id} don't agree with its state"
    except DatabaseError as error:
        yield str(error.orig)


def is_whole(files: Files, dataset: Dataset) -> bool:
    """It reads every pixel."""
    try:
        data = ImageSet.open(files.dataset(dataset.info.content))
    except (OSError, ValueError, EOFError):
        return False
    ours, stored = ((info.without_versions, info.versions_digest) for info in (dataset.info, data.info))
    whole = ours == stored and content_of(data) == dataset.info.content
    return whole and not larger.is_damaged(files.dataset(dataset.info.content))
