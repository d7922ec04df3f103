"""Open a workspace's database, run transactions on it, and wait for other programs' locks."""

import atexit
import errno
import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakSet

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, NullPool, PoolProxiedConnection, event
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from fsl_tui.core.errors import (
    FileError,
    InputError,
    JobError,
    require_shallow,
    special_kind,
    why_unwritten,
    writing,
)
from fsl_tui.storage.db import migrations, query_images
from fsl_tui.storage.db.lease import Lease
from fsl_tui.storage.db.studies import narrow
from fsl_tui.storage.files import temporary_folder
from fsl_tui.storage.workspace import Files

# SQLite waits only a moment at a time, since Ctrl-C can't interrupt it.
TRY_SECONDS, SILENT_SECONDS, BUSY_SECONDS = 0.5, 2.0, 120.0
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)
_CHOOSE_ANOTHER = "Choose another with --workspace DIR or FSL_TUI_HOME."
_DATABASES: "WeakSet[Database]" = WeakSet()
T = TypeVar("T")


class DamagedDatabase(InputError):
    """The database's file is damaged. Only `doctor` opens such a workspace."""


class Database:
    """A SQLite file in WAL mode, so that readers and the one writer never wait for each other.

    One machine at a time may have it open (lease.py).

    In a read-only workspace nothing is written, not even SQLite's own files beside the database.
    A workspace whose disk has no room for those files is read in the same way.
    """

    def __init__(self, path: Path, even_if_damaged: bool = False) -> None:
        if sqlite3.sqlite_version_info < (3, 30):  # for count(*) FILTER
            raise InputError(
                f"This Python uses SQLite {sqlite3.sqlite_version}, and fsl-tui needs 3.30 or later. Install "
                "fsl-tui in a Python that brings its own SQLite, such as one from conda-forge or uv."
            )
        self.path = path
        # It tells the user of a long wait. An interface may put another function here.
        self.announce: Callable[[str], object] = lambda message: print(message, file=sys.stderr, flush=True)
        self._files = Files(path.parent)
        self.read_only = self._files.is_read_only()
        self._source = Path(os.path.realpath(path))  # the file that is read, which may become a copy
        self.lease = Lease(self._source, self._files.open_lock, lambda message: self.announce(message))
        _DATABASES.add(self)
        self._watcher: PoolProxiedConnection | None = None
        self._one_watcher = threading.Lock()
        self.engine = self._engine()
        self._by_study: dict[str, Engine] = {}
        self._damage: str | None = None
        try:
            self._open_even_if_full()
        except DamagedDatabase as error:
            if not even_if_damaged:
                raise
            self._damage = str(error)

    @property
    def full(self) -> bool:
        return self._files.full

    @contextmanager
    def read(self, study: str | None = None) -> Iterator[Session]:
        """Yield a session on one consistent snapshot. With `study`, it sees only that study."""
        if study is not None and study not in self._by_study:
            self._by_study[study] = self._engine(study)
        with (
            self._explaining_errors(),
            Session(self.engine if study is None else self._by_study[study]) as session,
        ):
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session in one transaction, which is committed unless an error is raised.

        The write lock is taken at the start, since SQLite doesn't let a reader wait to become a writer.
        """
        if self.read_only:
            raise self._files.refusal()
        engine = self.engine.execution_options(immediate=True)
        with self._explaining_errors(), Session(engine, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def plain_reader(self) -> Iterator[sqlite3.Connection]:
        """Yield a new sqlite3 connection that can't write."""
        with self._explaining_errors(), closing(self._connect(read_only=True)) as connection:
            yield connection

    def version(self) -> int:
        """Return a number that changes with every commit.

        SQLite counts only the commits of other connections, so one connection is kept just for this.
        """
        if self.read_only:
            return hash((_time_and_size(self._source), _time_and_size(self._log)))
        with self._one_watcher, self._explaining_errors():
            self._watcher = self._watcher or self.engine.raw_connection()
            cursor = self._watcher.cursor()
            cursor.execute("PRAGMA data_version")
            return int(cursor.fetchall()[0][0])

    def close(self) -> None:
        with self._one_watcher:
            if self._watcher:
                self._watcher.close()
                self._watcher = None
        self.engine.dispose()

    def open(self) -> None:
        """Make the database or bring it up to date. Call it again after the file has been replaced."""
        self._damage = None
        require_shallow(self.path)
        if kind := special_kind(self.path):
            raise InputError(f"Can't open {self.path}: it is {kind}. {_CHOOSE_ANOTHER}")
        try:
            with self._explaining_errors():
                self._open_to_read() if self.read_only else self._open_to_write()
        except InputError:
            raise
        except OSError as error:
            raise FileError.of(f"write to the workspace {self.path.parent}", why_unwritten(error)) from None
        except (sqlite3.Error, DBAPIError) as error:
            cause = getattr(error, "orig", error)
            raise InputError(f"Can't open {self.path}: {cause}. {_CHOOSE_ANOTHER}") from None

    def _open_even_if_full(self) -> None:
        """Open the database, and only for reading if its disk is too full for more."""
        try:
            self.open()
        except FileError as error:
            stored = self.path.is_file() and self.path.stat().st_size
            if self.read_only or error.errno != errno.ENOSPC or not (stored and self._files.why_full()):
                raise
            self.engine.dispose()
            self._files, self.read_only = Files(self.path.parent, full=True), True
            self.engine = self._engine()
            self.open()

    @property
    def _log(self) -> Path:
        """The write-ahead log. It exists while the database is in use, and after a crash."""
        return Path(f"{self._source}-wal")

    def _open_to_write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.lease.held(), self.retry(lambda: FileLock(self._files.open_lock).acquire(TRY_SECONDS)):
            if new := not self.path.exists():
                self.path.touch()  # SQLite would keep the group from writing, whatever the umask
            with closing(self._connect()) as connection:
                if outdated := new or not self._is_current(connection):
                    connection.execute("PRAGMA journal_mode = WAL")
            if outdated:
                with self.write() as session:
                    migrations.upgrade(session.connection())
            self.engine.connect().close()  # the pool keeps the connection, and with it the lease

    def _open_to_read(self) -> None:
        """Open without writing. A copy is read if the tables need a migration, or the log has no index."""
        self.lease.require_unused_elsewhere()
        unindexed = self._log.exists() and not Path(f"{self._source}-shm").exists()
        if not unindexed:
            with closing(self._connect()) as connection:
                if self._is_current(connection):
                    return
        with writing(f"a temporary copy of the read-only {self.path} (TMPDIR sets the place)"):
            copy = temporary_folder(self) / self.path.name
            if unindexed:
                shutil.copyfile(self._source, copy)
                shutil.copyfile(self._log, f"{copy}-wal")
            else:
                with closing(self._connect()) as connection, closing(sqlite3.connect(copy)) as other:
                    connection.backup(other)
        with closing(Database(copy)) as migrated, migrated.write() as session:
            query_images.record(session.connection(), self._files)  # the copy has no datasets beside it
        self._source = copy

    def _is_current(self, connection: sqlite3.Connection) -> bool:
        """Return whether the tables need no migration. Refuse a file that we can't use."""
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        # SQLite takes an emptied file for a new one, and fills the rest of a page with zeros.
        size, (page,) = self._source.stat().st_size, connection.execute("PRAGMA page_size").fetchone()
        if not size and any(self._files.datasets.glob("*/info.json")):
            raise self.damaged("it is empty")
        if size % page and not (self._log.exists() and self._log.stat().st_size):
            raise self.damaged("it is cut off")
        if not tables:
            return False
        row = "alembic_version" in tables and connection.execute("SELECT * FROM alembic_version").fetchone()
        if not row:
            raise InputError(f"{self.path} is another program's database. {_CHOOSE_ANOTHER}")
        if row[0] not in migrations.REVISIONS:
            raise InputError(
                f"{self.path} was written by a newer fsl-tui (format {row[0]}; this one reads up to "
                f"{migrations.REVISIONS[-1]}). Upgrade fsl-tui, or use another workspace."
            )
        return bool(row[0] == migrations.REVISIONS[-1])

    def _connect(self, read_only: bool = False) -> sqlite3.Connection:
        """Open a connection whose statements wait for their turn. It holds the lease until it is closed."""
        options = "mode=ro" if read_only else ""
        if self.read_only:
            self.lease.require_unused_elsewhere()
            # SQLite must not write the log's index: its disk may be full, or another machine may be using it.
            # With `immutable`, it makes no log and takes no lock. `_explaining_errors` detects a change.
            options = "mode=ro&readonly_shm=1" if self._log.exists() else "immutable=1"
        uri = f"{self._source.as_uri()}?{options}"
        # The lease comes before SQLite opens the file, since taking over replaces it.
        with nullcontext() if self.read_only else self.lease.held():
            connection = sqlite3.connect(
                uri, TRY_SECONDS, uri=True, isolation_level=None, check_same_thread=False, factory=_Connection
            )
            connection.database = self
            if not self.read_only:
                self.lease.acquire()
                connection.lease = self.lease
        return connection

    def _engine(self, study: str | None = None) -> Engine:
        def connect() -> sqlite3.Connection:
            connection = self._connect()
            connection.execute("PRAGMA foreign_keys = ON")
            # A power cut may undo the last commits, whose jobs then run again. It can't corrupt the file.
            connection.execute("PRAGMA synchronous = NORMAL")
            if study is not None:
                narrow(connection, study)
            return connection

        pool = NullPool if self.read_only or study is not None else None
        engine = create_engine(URL.create("sqlite", database=str(self.path)), creator=connect, poolclass=pool)
        event.listen(engine, "begin", _begin)
        return engine

    def retry(self, attempt: Callable[[], T]) -> T:
        """Try again while a lock is held. A long wait is announced, and a very long one given up."""
        start, announced = time.monotonic(), False
        while True:
            try:
                return attempt()
            except Timeout as error:
                locked = [Path(error.lock_file)]
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", None) not in _BUSY:
                    raise
                locked = [self.path, Path(f"{self.path}-shm")]
            if (waited := time.monotonic() - start) >= BUSY_SECONDS:
                raise JobError(
                    f"{self.path} is still locked by {_holder(locked)}. Nothing is lost. Let that "
                    "program finish or close it, then run this again."
                )
            if waited >= SILENT_SECONDS and not announced:
                announced = True
                self.announce(
                    f"Waiting up to {BUSY_SECONDS:g} s for {self.path}, which is locked by "
                    f"{_holder(locked)}. A SQL shell or browser holds the lock until it commits or closes."
                )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn SQLite's errors about the file or its disk into ours, and fail if an unlocked file changed."""
        if self._damage:
            raise DamagedDatabase(self._damage)
        source = self._source  # opening may put a copy in its place
        unlocked = _time_and_size(source) if self.read_only and not self._log.exists() else None
        try:
            yield
        except (sqlite3.Error, DBAPIError) as error:
            cause = getattr(error, "orig", error)
            if is_damage(cause):
                raise self.damaged(str(cause)) from None
            code, may_write = primary_code(cause), self.full or not self.read_only
            unexplained = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
            if code == sqlite3.SQLITE_FULL or (unexplained and may_write and self._files.why_full()):
                raise FileError.of(
                    f"write {self.path}", self._files.how_to_make_room(), errno.ENOSPC
                ) from None
            if code == sqlite3.SQLITE_IOERR:
                remedy = "Finished work stays. Check its disk and your quota there, then run this again"
                raise FileError.of(f"use {self.path}", f"{cause}. {remedy}", errno.EIO) from None
            raise
        finally:
            if unlocked and unlocked != _time_and_size(source):
                raise JobError(f"Another program changed {self.path} while it was read. Run this again.")

    def damaged(self, cause: str) -> DamagedDatabase:
        """Return the error that reports this damage, with the way to repair it."""
        first = "In a copy of the workspace that you can write to, " * self.read_only
        first = "Once its disk has room, " if self.full else first
        return DamagedDatabase(
            f"{self.path} is damaged: {cause}. {first}`fsl-tui doctor --repair` saves what can still be read."
        )


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        assert isinstance(self.connection, _Connection)
        self.connection.when_unlocked(lambda: sqlite3.Cursor.execute(self, sql, parameters))
        return self


class _Connection(sqlite3.Connection):
    database: Database
    lease: Lease | None = None

    def when_unlocked(self, attempt: Callable[[], object]) -> None:
        if self.lease:
            self.lease.check()
        self.database.retry(attempt)

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.cursor().execute(sql, parameters)

    def commit(self) -> None:
        self.when_unlocked(super().commit)

    def close(self) -> None:
        super().close()  # it may write, so the lease goes last
        lease, self.lease = self.lease, None
        if lease:
            lease.release()

    def __del__(self) -> None:
        if self.lease:
            self.close()


def _holder(paths: list[Path]) -> str:
    """Name the process that has locked one of these files.

    Only Linux tells, in lines such as `1: POSIX ADVISORY WRITE 4321 08:01:98765 120 120`.
    """
    with suppress(OSError):
        inodes = tuple(f":{path.stat().st_ino}" for path in paths if path.exists())
        for line in Path("/proc/locks").read_text().splitlines():
            *_, mode, process, file, _, _ = line.split()
            if mode == "WRITE" and file.endswith(inodes) and "->" not in line:
                name = Path(f"/proc/{process}/comm").read_text(errors="replace").strip()
                return f"process {process} ({name!r})"
    return "another program"


@atexit.register
def _close_all() -> None:
    """Close what a script left open, so that another machine needn't wait for its lease to expire."""
    for database in list(_DATABASES):
        database.close()


def primary_code(error: BaseException) -> int:
    """Return SQLite's result code without its extension, or 0 for any other error."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_damage(error: BaseException) -> bool:
    return primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _time_and_size(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def _begin(connection: Connection) -> None:
    immediate = connection.get_execution_options().get("immediate")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if immediate else "BEGIN")
