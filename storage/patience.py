"""Wait for a lock that another program holds, and say so."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from fsl_tui.core.errors import JobError
from fsl_tui.storage.hosts import Lease

# SQLite waits only a moment at a time, since Ctrl-C can't interrupt it.
TRY_SECONDS, SILENT_SECONDS, BUSY_SECONDS = 0.5, 2.0, 120.0
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)

T = TypeVar("T")


@dataclass
class Patience:
    database: Path
    announce: Callable[[str], object]

    def connect(self, uri: str, lease: Lease | None) -> sqlite3.Connection:
        """Open a connection whose statements wait for their turn. It holds the lease until it is closed."""
        connection = sqlite3.connect(
            uri, TRY_SECONDS, uri=True, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        connection.patience = self
        if lease:
            lease.acquire()
            connection.lease = lease
        return connection

    @contextmanager
    def holding(self, path: Path) -> Iterator[None]:
        with self.retrying(lambda: FileLock(path).acquire(timeout=TRY_SECONDS)):
            yield

    def retrying(self, attempt: Callable[[], T]) -> T:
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
        self.connection.in_turn(lambda: sqlite3.Cursor.execute(self, sql, parameters))
        return self


class _Connection(sqlite3.Connection):
    patience: Patience
    lease: Lease | None = None

    def in_turn(self, attempt: Callable[[], object]) -> None:
        if self.lease:
            self.lease.check()
        self.patience.retrying(attempt)

    def cursor(self, factory: Any = _Cursor) -> Any:
        return super().cursor(factory)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.cursor().execute(sql, parameters)

    def commit(self) -> None:
        self.in_turn(super().commit)

    def close(self) -> None:
        super().close()  # it may write, so the lease goes last
        lease, self.lease = self.lease, None
        if lease:
            lease.release()

    def __del__(self) -> None:
        if self.lease:
            self.close()


def _holder(paths: list[Path]) -> str:
    """Only Linux tells, in lines such as `1: POSIX ADVISORY WRITE 4321 08:01:98765 120 120`."""
    with suppress(OSError):
        inodes = tuple(f":{path.stat().st_ino}" for path in paths if path.exists())
        for line in Path("/proc/locks").read_text().splitlines():
            *_, mode, process, file, _, _ = line.split()
            if mode == "WRITE" and file.endswith(inodes) and "->" not in line:
                name = Path(f"/proc/{process}/comm").read_text(errors="replace").strip()
                return f"process {process} ({name!r})"
    return "another program"
