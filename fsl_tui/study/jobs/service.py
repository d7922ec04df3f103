"""Keep exactly one supervisor at a workspace's queue: in the background, or in `fsl-tui worker`.

The supervisor holds a file lock, which the system releases however the process ends. So whoever gets the lock
knows that every job marked as running is an orphan, with no lease to time out and no process id to trust.
"""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy.exc import DatabaseError

from fsl_tui.core.errors import JobError
from fsl_tui.core.processes import detached, python_command
from fsl_tui.storage.db import queue
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.files import is_locked
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs.executor import Executor, LocalExecutor
from fsl_tui.study.jobs.supervisor import Announce, Supervisor
from fsl_tui.study.jobs.worker_process import asked_workers, cpu_workers

# Long enough to outlast a process that holds a lock only to see whether it is free.
LOCK_SECONDS = 1.0
FULL_DISK_SECONDS = 2.0
_MOST_CRASHES = 3


class Launcher:
    """Starts the background supervisor, and gives up once it has crashed several times in a row."""

    def __init__(self, files: Files, database: Database) -> None:
        self._files, self._database = files, database
        self._child: subprocess.Popen[bytes] | None = None
        self._crashes = 0
        self._one_at_a_time = threading.Lock()

    def ensure(self) -> None:
        """Start a supervisor if jobs are pending and none is running."""
        with self._one_at_a_time:
            if asked_workers() == 0 or self._files.pause.exists():
                return
            if self._child_is_alive() or is_locked(self._files.supervisor_lock):
                return
            # Only after probing the lock: a client that found it held by the probe has started nobody.
            if _has_work(self._files, self._database):
                self._spawn()

    def _child_is_alive(self) -> bool:
        if self._child is None:
            return False
        status = self._child.poll()
        if status is not None:
            self._child = None
            self._crashes = self._crashes + 1 if status > 0 else 0
        return status is None

    def _spawn(self) -> None:
        log = self._files.supervisor_log
        if self._crashes >= _MOST_CRASHES:
            last = "".join(log.read_text(encoding="utf-8", errors="replace").splitlines()[-1:])
            raise JobError(f"The background worker keeps stopping ({last}). The jobs stay queued; see {log}.")
        log.parent.mkdir(exist_ok=True)
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                python_command("fsl_tui.study.jobs.service", str(self._files.root)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._files.root,
                **detached(),
            )


def in_foreground(files: Files, new_executor: Callable[[], Executor], announce: Announce, stay: bool) -> bool:
    """Work through the queue, taking it over from the background. Return False if another such call has it.

    With `stay`, wait for more jobs once the queue is empty.
    """
    try:
        lock = FileLock(files.foreground_lock).acquire(timeout=LOCK_SECONDS)
    except Timeout:
        return False
    with lock, closing(Database(files.database)) as database:
        while stay or _has_work(files, database):
            with FileLock(files.supervisor_lock):
                _supervise(files, database, new_executor, announce, stay=stay)
    return True


def in_background(files: Files) -> None:
    """Work through the queue on this machine, until it is empty or a foreground supervisor wants it."""

    def new_executor() -> Executor:
        return LocalExecutor(cpu_workers())

    def should_yield() -> bool:
        return is_locked(files.foreground_lock)

    with closing(Database(files.database)) as database:
        # Look again after letting go: a client may have added jobs, seen the lock held and started nobody.
        while _has_work(files, database):
            try:
                lock = FileLock(files.supervisor_lock).acquire(timeout=LOCK_SECONDS)
            except Timeout:
                return
            with lock:
                if should_yield():
                    return
                _supervise(files, database, new_executor, lambda _: None, should_yield=should_yield)


def _has_work(files: Files, database: Database) -> bool:
    with database.read() as session:
        return queue.has_pending(session) and not files.pause.exists()


def _supervise(
    files: Files,
    database: Database,
    new_executor: Callable[[], Executor],
    announce: Announce,
    stay: bool = False,
    should_yield: Callable[[], bool] = lambda: False,
) -> None:
    """Run a supervisor. If the disk fills up, stop its workers, and return once there is room."""
    try:
        with closing(new_executor()) as executor:
            Supervisor(files, database, executor, announce).run(stay, should_yield)
    except (OSError, DatabaseError):
        if not (reason := files.why_full()):
            raise
        announce(reason)
        while files.why_full() and not should_yield():
            time.sleep(FULL_DISK_SECONDS)


if __name__ == "__main__":
    in_background(Files(Path(sys.argv[1])))
