"""The one process a workspace that supervises its queue, in the background or in the foreground.

It holds a file lock, which the system releases however the process ends. So whoever gets the lock knows
that every job marked as running is an orphan, with no lease to time out and no process id to trust.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy.exc import DatabaseError

from fsl_tui.storage import queue
from fsl_tui.storage.database import Database
from fsl_tui.storage.files import Files, is_locked
from fsl_tui.study.jobs.executor import Executor
from fsl_tui.study.jobs.local import LocalExecutor
from fsl_tui.study.jobs.slots import cpu_workers
from fsl_tui.study.jobs.supervisor import Announce, Supervisor

# Long enough to outlast a process that holds a lock only to see whether it is free.
LOCK_SECONDS = 1.0
FULL_DISK_SECONDS = 2.0


def in_foreground(files: Files, executors: Callable[[], Executor], announce: Announce, stay: bool) -> bool:
    """Work through the queue, taking it over from the background. False if another foreground has it."""
    try:
        lock = FileLock(files.foreground_lock).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        return False
    with lock, closing(Database(files.database)) as database:
        while stay or _has_work(files, database):
            with FileLock(files.supervisor_lock):
                _serve(files, database, executors, announce, stay, relieved=lambda: False)
    return True


def in_background(files: Files) -> None:
    def relieved() -> bool:
        return is_locked(files.foreground_lock)

    with closing(Database(files.database)) as database:
        # Look again after letting go: a client may have added jobs, seen the lock held and started nobody.
        while _has_work(files, database):
            try:
                lock = FileLock(files.supervisor_lock).acquire(timeout=LOCK_SECONDS)
            except Timeout:
                return
            with lock:
                if relieved():
                    return
                _serve(files, database, lambda: LocalExecutor(cpu_workers()), lambda _: None, False, relieved)


def _has_work(files: Files, database: Database) -> bool:
    with database.read() as session:
        return queue.has_pending(session) and not files.pause.exists()


def _serve(
    files: Files,
    database: Database,
    executors: Callable[[], Executor],
    announce: Announce,
    stay: bool,
    relieved: Callable[[], bool],
) -> None:
    """A full disk stops the workers, and this returns once there is room."""
    try:
        with closing(executors()) as executor:
            Supervisor(files, database, executor, announce).run(stay, relieved)
    except (OSError, DatabaseError):
        if not (full := files.why_full()):
            raise
        announce(full)
        while files.why_full() and not relieved():
            time.sleep(FULL_DISK_SECONDS)


if __name__ == "__main__":
    in_background(Files(Path(sys.argv[1])))
