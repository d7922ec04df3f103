"""Find damage in a database, and copy the rows that can still be read into a new one."""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import DatabaseError
from sqlmodel import Session

from fsl_tui.storage.db import migrations
from fsl_tui.storage.db.database import primary_code

_PAGE_BYTES = 4096  # SQLite's default, which we never change
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
# sqlite.org/fileformat.html#the_database_header: WAL mode, schema format 4 and UTF-8. The counts are left
# at 0, so SQLite goes by the file's size.
_HEADER = struct.pack(">16sH6B20xI8xI40x", b"SQLite format 3", _PAGE_BYTES, 2, 2, 0, 64, 32, 32, 4, 1)
_INCOMPLETE_JOBS = """
    SELECT jobs.id FROM jobs LEFT JOIN scores ON scores.job_id = jobs.id
    WHERE kind IN ('evaluate', 'adapt', 'evaluate_published', 'outside') AND (
        (state = 'done') <> (scores.job_id IS NOT NULL)
        OR coalesce(n_episodes, 0) <> (SELECT count(*) FROM episodes WHERE job_id = jobs.id))"""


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


def salvage(damaged: Path, new: Path) -> set[str]:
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
        with create_engine(URL.create("sqlite", database=str(new)), poolclass=NullPool).begin() as connection:
            migrations.upgrade(connection, _revision(old))
        with closing(sqlite3.connect(new)) as target, target:
            listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'alembic_version'"
            tables = [name for (name,) in target.execute(listed)]
            incomplete = {table for table in tables if not _copy_table(old, target, table)}
            drop_orphans(target)
    return incomplete


def drop_orphans(connection: sqlite3.Connection) -> None:
    """Delete the rows that refer to missing rows, until there are none."""
    while tables := {table for table, *_ in connection.execute("PRAGMA foreign_key_check")}:
        for table in tables:
            keys = connection.execute('SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)', [table])
            for column, parent, key in keys.fetchall():
                connection.execute(f"DELETE FROM {table} WHERE {column} NOT IN (SELECT {key} FROM {parent})")


def _revision(old: sqlite3.Connection) -> str:
    with suppress(sqlite3.DatabaseError):
        for (revision,) in old.execute("SELECT * FROM alembic_version"):
            if revision in migrations.REVISIONS:
                return str(revision)
    return migrations.REVISIONS[-1]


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
            if primary_code(error) in _DISK_FAULTS:
                raise
            edges += [last] if last else []
        else:
            return direction == "ASC"
    if key[0] == "job_id" and len(key) > 1:
        place = columns.index("job_id")
        new.executemany(f"DELETE FROM {table} WHERE job_id = ?", [(row[place],) for row in edges])
    return False
