"""Put a new database in the place of a damaged one, with all that can still be trusted."""

import shutil
import sqlite3
import time
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import delete, func, update
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.errors import FileError, InputError, JobError
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.storage.db import datasets, outcomes, queue, recording
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.integrity import drop_orphans, salvage
from fsl_tui.storage.db.tables import (
    OF_A_JOB,
    TABLES,
    Comparison,
    Description,
    Detail,
    Episode,
    Job,
    Need,
    Run,
    Score,
    State,
    among,
)
from fsl_tui.storage.files import scratch, sync
from fsl_tui.storage.workspace import DAMAGED, Files
from fsl_tui.study.jobs.kinds import kind_of, parse_job
from fsl_tui.study.jobs.service import LOCK_SECONDS

_LOST = "Its results were lost when the database was damaged."
# For these kinds of job, a table besides the scores in which a finished job must have rows.
_NEEDED_ROWS = {"adapt": "stage_episodes"} | dict.fromkeys(
    ("describe", "describe_dino", "profile"), "descriptor_values"
)


def rebuild(files: Files, database: Database) -> str:
    """Replace the database, keeping the old files. Return what was saved, and how to get the rest back."""
    with database.lease.held(), scratch(files) as folder, _supervisor_lock(files):
        database.close()
        originals = [path for end in ("", "-wal") if (path := Path(f"{files.database}{end}")).exists()]
        for copy in ("kept", "read"):
            (folder / copy).mkdir()
            for path in originals:
                shutil.copyfile(path, folder / copy / path.name)
                sync(folder / copy / path.name)
        new = folder / files.database.name
        incomplete = salvage(folder / "read" / new.name, new)
        with closing(sqlite3.connect(new)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        with closing(Database(new)) as fresh, fresh.write() as session:
            saved = _mend(session, incomplete) + _advice_on_nameless_images(session, files)
        sync(new)
        kept = files.root / time.strftime(f"{DAMAGED}%Y-%m-%d-%H%M%S")
        while kept.exists():
            kept = kept.with_name(f"{kept.name}+")
        (folder / "kept").rename(kept)
        for end in ("-wal", "-shm"):
            Path(f"{files.database}{end}").unlink(missing_ok=True)
        new.replace(files.database)
    database.open()
    return f"The database is rebuilt, and the damaged one is kept in {kept}. {saved}"


def _supervisor_lock(files: Files) -> FileLock:
    """Return the supervisor's lock, or raise an error if a supervisor holds it."""
    lock = FileLock(files.supervisor_lock, timeout=LOCK_SECONDS)
    try:
        with lock:
            return lock
    except Timeout:
        raise InputError(
            "Jobs are running, so the database can't be replaced. End any `fsl-tui worker`, and make the "
            f"empty file {files.pause}, as `fsl-tui pause` does. Then repair it, and run `fsl-tui resume`."
        ) from None


def _mend(session: Session, incomplete: Collection[str]) -> str:
    """Make the salvaged rows agree with each other, and return advice. `incomplete` tables may lack rows."""
    connection = session.connection()
    connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
    dropped = _drop_jobs_that_cant_run(session)
    lost = [
        job for job in queue.in_state(session, [State.DONE]) if not _restore_results(session, job, incomplete)
    ]
    for job in lost:
        queue.fail(session, job, _LOST)
        job.progress = 0.0
    unfinished = select(Job.id).where(Job.state != State.DONE)
    for table in OF_A_JOB:
        if table.name not in (Need.__tablename__, Description.__tablename__):
            session.execute(delete(table).where(table.c.job_id.in_(unfinished)))
    # Nobody can run another program's answers again, so they make way for a new `episodes score`.
    session.execute(delete(Job).where(col(Job.kind) == "outside", col(Job.state) != State.DONE))
    gone = col(Run.validation_job_id).not_in(select(Job.id))
    session.execute(update(Run).where(gone).values(validation_job_id=None))
    session.execute(delete(Comparison))
    driver_connection = connection.connection.driver_connection
    assert driver_connection
    drop_orphans(driver_connection)
    datasets.record_splits(connection)
    recording.refresh(session, session.exec(select(Run.id)).all())

    results = session.exec(select(func.count()).select_from(Run).join(Score, col(Score.job_id) == Run.job_id))
    advice = [
        f"It has {count(len(datasets.registered(session)), 'dataset')} and {count(results.one(), 'result')}."
    ]
    if "datasets" in incomplete:
        advice.append("Repeat `fsl-tui data add` for the datasets that `fsl-tui data list` lacks.")
    if dropped or {"jobs", "runs", "settings", "filings"}.intersection(incomplete):
        advice.append(
            "Runs may be missing: repeat the commands that made them, and only what is lost will run."
        )
    if lost:
        advice.append(f"`fsl-tui retry --failed` runs {count(len(lost), 'job')} whose results were lost.")
    if "answers" in incomplete:
        advice.append("`fsl-tui confusion RUN --rescore` gets a run's lost answers back.")
    return " ".join(advice)


def _advice_on_nameless_images(session: Session, files: Files) -> str:
    """Tell of images whose dataset was lost. Built-in ones have no report, and are made again when needed."""
    nameless = []
    for folder in sorted({report.parent for report in files.datasets.glob("*/report-*.json")}):
        with suppress(FileError):
            if not datasets.is_held(session, folder.name):
                info = ImageSet.open(folder).info
                classes = ", ".join(info.class_names[:3]) + ", ..." * (len(info.class_names) > 3)
                nameless.append(f"{folder.name} ({count(info.n_images, 'image')}; {classes or 'no labels'})")
    if not nameless:
        return ""
    return (
        f" The images of {count(len(nameless), 'dataset')} whose names were lost are still in "
        f"{files.datasets}: {', '.join(nameless)}. To get one back, run `fsl-tui data add` on its original "
        "files. If those are gone, see Troubleshooting in the manual. `fsl-tui gc` leaves these images, and "
        "the checkpoints, until you delete the damaged database's folder."
    )


def _drop_jobs_that_cant_run(session: Session) -> int:
    """Delete and count the jobs that are garbled or need a lost job. The table `needs` is written anew."""
    ids, needs = dict(session.exec(select(Job.key, Job.id)).all()), {}
    for key, state, text in session.exec(select(Job.key, Job.state, Job.spec)):
        try:
            spec = parse_job(text)
        except (ValueError, JobError):
            continue
        needs[key] = set() if state == State.INFEASIBLE else {job.key for job in kind_of(spec).needs()}
    while stranded := [key for key, needed in needs.items() if not needed <= needs.keys()]:
        for key in stranded:
            del needs[key]
    session.execute(delete(Need))
    session.execute(delete(Job).where(among(Job.key, ids.keys() - needs.keys())))
    session.add_all(Need(job_id=ids[key], needed_id=ids[other]) for key in needs for other in needs[key])
    return len(ids) - len(needs)


def _restore_results(session: Session, job: Job, incomplete: Collection[str]) -> bool:
    """Return whether a finished job still has its results, and rebuild its `episodes` from its details."""
    if (name := _NEEDED_ROWS.get(job.kind)) and name in incomplete:
        table = TABLES[name]
        if session.execute(table.select().where(table.c.job_id == job.id).limit(1)).first() is None:
            return False
    if not isinstance(getattr(parse_job(job.spec), "episodes", None), TargetEpisodes):
        return True
    score, detail = session.get(Score, job.id), session.get(Detail, job.id)
    if not (score and detail and len(detail.accuracies) == 8 * score.n_episodes):
        return False
    accuracies = outcomes.unpack(detail.accuracies)
    if not abs(accuracies.mean() - score.accuracy) < 1e-9:
        return False
    session.execute(delete(Episode).where(col(Episode.job_id) == job.id))
    outcomes.store_episodes(session, job.id, accuracies.tolist())
    return True
