"""Start a workspace's supervisor in the background when there is work and nobody at it."""

import subprocess
import sys
import threading

from fsl_tui.core.errors import JobError
from fsl_tui.storage import queue
from fsl_tui.storage.database import Database
from fsl_tui.storage.files import Files, is_locked
from fsl_tui.study.jobs.slots import asked_workers
from fsl_tui.study.jobs.spawning import apart

_MOST_CRASHES = 3


class Launcher:
    def __init__(self, files: Files, database: Database) -> None:
        self._files, self._database = files, database
        self._child: subprocess.Popen[bytes] | None = None
        self._crashes = 0
        self._one_at_a_time = threading.Lock()

    def ensure(self) -> None:
        with self._one_at_a_time:
            if asked_workers() == 0 or self._files.pause.exists():
                return
            if self._child_is_alive() or is_locked(self._files.supervisor_lock):
                return
            # Only after probing the lock: a client that found it held by the probe has started nobody.
            with self._database.read() as session:
                if queue.has_pending(session):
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
                [sys.executable, "-P", "-m", "fsl_tui.study.jobs.service", str(self._files.root)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self._files.root,
                **apart(),
            )
