"""Find damage in a database, and put a new one in its place with all that can still be trusted."""

import os
import shutil
import sqlite3
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, NullPool, create_engine, delete, func, update
from sqlalchemy.exc import DatabaseError
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.errors import FileError, InputError, JobError
from fsl_tui.core.feedback import short_list
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.storage.db import datasets, migrations, outcomes, query_images, queue, recording
from fsl_tui.storage.db.database import Database, primary_code
from fsl_tui.storage.db.tables import OF_A_JOB, TABLES, Detail, Episode, Job, Need, Run, Score, State, among
from fsl_tui.storage.files import scratch, sync
from fsl_tui.storage.workspace import DAMAGED, Files
from fsl_tui.study.jobs.kinds import needs, parse_job
from fsl_tui.study.jobs.supervisor import LOCK_SECONDS

_PAGE_BYTES = 4096  # SQLite's default, which we never change
# sqlite.org/fileformat.html#the_database_header: WAL mode, schema format 4 and UTF-8. The counts are left
# at 0, so SQLite goes by the file's size.
_HEADER = struct.pack(">16sH6B20xI8xI40x", b"SQLite format 3", _PAGE_BYTES, 2, 2, 0, 64, 32, 32, 4, 1)
_INCOMPLETE_JOBS = """
    SELECT jobs.id FROM jobs LEFT JOIN scores ON scores.job_id = jobs.id
    WHERE kind IN ('evaluate', 'adapt', 'evaluate_published', 'evaluate_fit', 'outside') AND (
        (state = 'done') <> (scores.job_id IS NOT NULL)
        OR coalesce(n_episodes, 0) <> (SELECT count(*) FROM episodes WHERE job_id = jobs.id))"""
# For these kinds of job, a table besides the scores in which a finished job must have rows.
_NEEDED_ROWS = {"adapt": "stage_episodes"} | dict.fromkeys(
    ("describe", "describe_dino", "profile"), "descriptor_values"
)


def database_faults(session: Session) -> Iterator[str]:
    """Yield a clause for each fault in the file, in the references between rows, and in jobs' results."""
    execute = session.connection().exec_driver_sql
    try:
        yield from (text for (text,) in execute("PRAGMA integrity_check") if text != "ok")
        for table, _, parent, _ in execute("PRAGMA foreign_key_check"):
            yield f"a row of {table} refers to one of {parent} that isn't there"
        for (job_id,) in execute(_INCOMPLETE_JOBS):
            yield f"the episodes of job {job_id} don't agree with its state"
    except DatabaseError as error:
        yield str(error.orig)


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
        incomplete = _salvage(folder / "read" / new.name, new)
        with closing(Database(new)) as fresh, fresh.write() as session:
            saved = _mend(session, incomplete) + _advice_on_nameless_images(session, files)
            query_images.forget_unused(session.connection())
            query_images.record(session.connection(), files)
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


def _salvage(damaged: Path, new: Path) -> set[str]:
    """Copy the readable rows into a new database, and return the tables that may have lost rows.

    `damaged` is changed, so give a copy. No row is kept that refers to a lost one, and a job keeps all of its
    rows in a table or none.
    """
    size = damaged.stat().st_size
    os.truncate(damaged, size - size % _PAGE_BYTES)  # the rest of a page would be read as zeros
    if size >= _PAGE_BYTES:
        with damaged.open("r+b") as file:
            file.write(_HEADER)
    with closing(sqlite3.connect(damaged)) as old:
        old.execute("PRAGMA writable_schema = ON")  # with it, SQLite opens a file that lacks pages
        stated = []
        with suppress(sqlite3.DatabaseError):
            stated = [row[0] for row in old.execute("SELECT * FROM alembic_version")]
        with create_engine(URL.create("sqlite", database=str(new)), poolclass=NullPool).begin() as connection:
            migrations.upgrade(
                connection, next((text for text in stated if text in migrations.REVISIONS), None)
            )
        with closing(sqlite3.connect(new)) as target:
            listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'alembic_version'"
            tables = [name for (name,) in target.execute(listed)]
            incomplete = {table for table in tables if not _copy_table(old, target, table)}
            _drop_orphans(target)
            target.commit()
            target.execute("PRAGMA journal_mode = WAL")
    return incomplete


def _drop_orphans(connection: sqlite3.Connection) -> None:
    """Delete the rows that refer to missing rows, until there are none."""
    while tables := {table for table, *_ in connection.execute("PRAGMA foreign_key_check")}:
        for table in tables:
            keys = connection.execute('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
            for column, parent, key in keys.fetchall():
                connection.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT {key} FROM {parent})")


def _copy_table(old: sqlite3.Connection, new: sqlite3.Connection, table: str) -> bool:
    """Copy a table's rows from each end up to the damage. Return True if there was no damage."""
    info = new.execute("SELECT name, pk FROM pragma_table_info(?)", [table]).fetchall()
    columns = [name for name, _ in info]
    (definition,) = new.execute("SELECT sql FROM sqlite_master WHERE name = ?", [table]).fetchone()
    key = [name for name, place in sorted(info, key=lambda column: column[1]) if place]
    order = key if "WITHOUT ROWID" in definition else ["rowid"]  # as they are stored, so no index is used
    names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    edges = []  # the last readable row on either side of the damage
    for direction in ("ASC", "DESC"):
        ordering = ", ".join(f"{column} {direction}" for column in order)
        last = None
        try:
            for last in old.execute(f"SELECT {names} FROM {table} ORDER BY {ordering}"):
                with suppress(sqlite3.IntegrityError):  # it was garbled
                    new.execute(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({marks})", last)
        except sqlite3.DatabaseError as error:
            if primary_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise
            edges += [last] if last else []
        else:
            return direction == "ASC"
    if key[0] == "job_id" and len(key) > 1:
        place = columns.index("job_id")
        new.executemany(f"DELETE FROM {table} WHERE job_id = ?", [(row[place],) for row in edges])
    return False


def _mend(session: Session, incomplete: Collection[str]) -> str:
    """Make the salvaged rows agree with each other, and return advice. `incomplete` tables may lack rows."""
    connection = session.connection()
    connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
    dropped = _drop_jobs_that_cant_run(session)
    lost = [
        job for job in queue.in_state(session, [State.DONE]) if not _restore_results(session, job, incomplete)
    ]
    for job in lost:
        queue.fail(session, job, "Its results were lost when the database was damaged.")
        job.progress = 0.0
    unfinished = select(Job.id).where(Job.state != State.DONE)
    for table in OF_A_JOB:
        if table.name not in ("needs", "descriptions"):
            session.execute(delete(table).where(table.c.job_id.in_(unfinished)))
    # Nobody can run another program's answers again, so they make way for a new `episodes score`.
    session.execute(delete(Job).where(col(Job.kind) == "outside", col(Job.state) != State.DONE))
    gone = col(Run.validation_job_id).not_in(select(Job.id))
    session.execute(update(Run).where(gone).values(validation_job_id=None))
    session.execute(delete(TABLES["comparisons"]))
    driver_connection = connection.connection.driver_connection
    assert driver_connection
    _drop_orphans(driver_connection)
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
                classes = short_list(info.class_names, 3)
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
    ids, needed = dict(session.exec(select(Job.key, Job.id)).all()), {}
    for key, state, text in session.exec(select(Job.key, Job.state, Job.spec)):
        with suppress(ValueError, JobError):
            spec = parse_job(text)
            needed[key] = set() if state == State.INFEASIBLE else {job.key for job in needs(spec)}
    while stranded := {key for key in needed if not needed[key] <= needed.keys()}:
        needed = {key: others for key, others in needed.items() if key not in stranded}
    session.execute(delete(Need))
    session.execute(delete(Job).where(among(Job.key, ids.keys() - needed.keys())))
    session.add_all(Need(job_id=ids[key], needed_id=ids[other]) for key in needed for other in needed[key])
    return len(ids) - len(needed)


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
