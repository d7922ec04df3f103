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
from fsl_tui.storage import queue
from fsl_tui.storage.db import datasets, outcomes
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
from fsl_tui.study.results import recording

_LOST = "Its results were lost when the database was damaged."
# Beside their scores, jobs of these kinds can't do without their rows in this table.
_NEEDED_ROWS = {"adapt": "stage_episodes"} | dict.fromkeys(
    ("describe", "describe_dino", "profile"), "descriptor_values"
)


def rebuild(files: Files, database: Database) -> str:
    """The damaged files are kept. Gives what was saved, and how to get the rest back."""
    with database.lease.held(), scratch(files) as folder, _no_supervisor(files):
        database.close()
        originals = [path for end in ("", "-wal") if (path := Path(f"{files.database}{end}")).exists()]
        for copy in ("kept", "read"):
            (folder / copy).mkdir()
            for path in originals:
                shutil.copyfile(path, folder / copy / path.name)
                sync(folder / copy / path.name)
        new = folder / files.database.name
        torn = salvage(folder / "read" / new.name, new)
        with closing(sqlite3.connect(new)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        with closing(Database(new)) as fresh, fresh.write() as session:
            saved = _mend(session, torn) + _nameless(session, files)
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


def _no_supervisor(files: Files) -> FileLock:
    lock = FileLock(files.supervisor_lock, timeout=LOCK_SECONDS)
    try:
        with lock:
            return lock
    except Timeout:
        raise InputError(
            "Jobs are running, so the database can't be replaced. End any `fsl-tui worker`, and make the "
            f"empty file {files.pause}, as `fsl-tui pause` does. Then repair it, and run `fsl-tui resume`."
        ) from None


def _mend(session: Session, torn: Collection[str]) -> str:
    connection = session.connection()
    connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
    dropped = _drop_jobs_that_cant_run(session)
    lost = [job for job in queue.in_state(session, [State.DONE]) if not _restore(session, job, torn)]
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
    plain = connection.connection.driver_connection
    assert plain
    drop_orphans(plain)
    datasets.record_splits(connection)
    recording.refresh(session, session.exec(select(Run.id)).all())

    results = session.exec(select(func.count()).select_from(Run).join(Score, col(Score.job_id) == Run.job_id))
    advice = [
        f"It has {count(len(datasets.registered(session)), 'dataset')} and {count(results.one(), 'result')}."
    ]
    if "datasets" in torn:
        advice.append("Repeat `fsl-tui data add` for the datasets that `fsl-tui data list` lacks.")
    if dropped or {"jobs", "runs", "settings", "filings"}.intersection(torn):
        advice.append(
            "Runs may be missing: repeat the commands that made them, and only what is lost will run."
        )
    if lost:
        advice.append(f"`fsl-tui retry --failed` runs {count(len(lost), 'job')} whose results were lost.")
    if "answers" in torn:
        advice.append("`fsl-tui confusion RUN --rescore` gets a run's lost answers back.")
    return " ".join(advice)


def _nameless(session: Session, files: Files) -> str:
    """Built-in datasets have no report, and are made again when they are needed."""
    found = []
    for folder in sorted({report.parent for report in files.datasets.glob("*/report-*.json")}):
        with suppress(FileError):
            if not datasets.is_held(session, folder.name):
                info = ImageSet.open(folder).info
                some = ", ".join(info.class_names[:3]) + ", ..." * (len(info.class_names) > 3)
                found.append(f"{folder.name} ({count(info.n_images, 'image')}; {some or 'no labels'})")
    if not found:
        return ""
    return (
        f" The images of {count(len(found), 'dataset')} whose names were lost are still in {files.datasets}: "
        f"{', '.join(found)}. To get one back, run `fsl-tui data add` on its original files. If those are "
        "gone, see Troubleshooting in the manual. `fsl-tui gc` leaves these images, and the checkpoints, "
        "until you delete the damaged database's folder."
    )


def _drop_jobs_that_cant_run(session: Session) -> int:
    """Those that are garbled, or need a job that is gone. What the others need is written anew."""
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


def _restore(session: Session, job: Job, torn: Collection[str]) -> bool:
    """Whether the finished job has its results. Its episodes are stored twice, so their rows can be lost."""
    if (name := _NEEDED_ROWS.get(job.kind)) and name in torn:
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
