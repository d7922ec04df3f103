"""Connections that wait for another program's lock on the database, and tell the user who holds it."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from fsl_tui.core.errors import JobError
from fsl_tui.storage.db.lease import Lease

# SQLite waits only a moment at a time, since Ctrl-C can't interrupt it.
TRY_SECONDS, SILENT_SECONDS, BUSY_SECONDS = 0.5, 2.0, 120.0
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)

T = TypeVar("T")


@dataclass(frozen=True)
class LockWaiter:
    """Tries again while the database is locked. A long wait is announced, and a very long one given up."""

    database: Path
    announce: Callable[[str], object]

    def connect(self, uri: str, lease: Lease | None) -> sqlite3.Connection:
        """Open a connection whose statements wait for their turn. It holds the lease until it is closed."""
        connection = sqlite3.connect(
            uri, TRY_SECONDS, uri=True, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.waiter = self
        if lease:
            lease.acquire()
            connection.lease = lease
        return connection

    @contextmanager
    def holding(self, path: Path) -> Iterator[None]:
        """Hold a lock file, waiting for it as for the database."""
        with self.retry(lambda: FileLock(path).acquire(timeout=TRY_SECONDS)):
            yield

    def retry(self, attempt: Callable[[], T]) -> T:
        start, announced = time.monotonic(), False
        while True:
            try:
                return attempt()
            except Timeout as error:
                locked = [Path(error.lock_file)]
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", None) not in _BUSY:
                    raise
                locked = [self.database, Path(f"{self.database}-shm")]
            if (waited := time.monotonic() - start) >= BUSY_SECONDS:
                raise JobError(
                    f"{self.database} is still locked by {_holder(locked)}. Nothing is lost. Let that "
                    "program finish or close it, then run this again."
                )
            if waited >= SILENT_SECONDS and not announced:
                announced = True
                self.announce(
                    f"Waiting up to {BUSY_SECONDS:g} s for {self.database}, which is locked by "
                    f"{_holder(locked)}. A SQL shell or browser holds the lock until it commits or closes."
                )


class _Cursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        assert isinstance(self.connection, _Connection)
        self.connection.when_unlocked(lambda: sqlite3.Cursor.execute(self, sql, parameters))
        return self


class _Connection(sqlite3.Connection):
    waiter: LockWaiter
    lease: Lease | None = None

    def when_unlocked(self, attempt: Callable[[], object]) -> None:
        if self.lease:
            self.lease.check()
        self.waiter.retry(attempt)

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
