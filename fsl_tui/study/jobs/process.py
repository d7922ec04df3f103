"""A worker process, as its parent sees it."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from pydantic import ValidationError

from fsl_tui.core.errors import JobError
from fsl_tui.core.parts.snapshots import CODE
from fsl_tui.study.jobs.messages import EVENT, Died, Event, Logged, Ready, Task
from fsl_tui.study.jobs.spawning import apart, confined_to, ending, has_crashed

# -P keeps the current folder off the import path, where a user's `random.py` would hide Python's.
WORKER_COMMAND = [sys.executable, "-P", "-m", "fsl_tui.study.jobs.worker"]
WORKER_ENVIRONMENT = {
    # By default glibc returns each freed feature map to the kernel and faults it in again on the next
    # update, which costs a third of a training step or more.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUTF8": "1",
}


class WorkerProcess:
    """Each of its events goes to `tell`, from another thread, and the last is Died."""

    def __init__(self, tell: Callable[[Event], None], device: str | None, **variables: str) -> None:
        """It sees no GPU but `device`. With None it sees them all, and can say which there are."""
        self._tell, self.confined = tell, device is not None
        self._last_words: deque[str] = deque(maxlen=1)
        self._in_part = ""
        self.process = subprocess.Popen(
            WORKER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | WORKER_ENVIRONMENT | (confined_to(device) if device else {}) | variables,
            encoding="utf-8",
            errors="replace",
            **apart(),  # Ctrl-C in `fsl-tui worker` is for the supervisor to handle
        )
        self._printed = threading.Thread(target=self._relay_output, daemon=True)
        self._printed.start()
        threading.Thread(target=self._relay_events, daemon=True).start()

    def send(self, task: Task) -> None:
        task = task.model_copy(update={"confined": self.confined})
        with suppress(OSError):  # its death is reported as an event. Windows has no BrokenPipeError for it
            print(task.model_dump_json(), file=self.process.stdin, flush=True)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _relay_output(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in filter(None, map(str.rstrip, lines)):
                self._last_words.append(line)
                self._in_part = self._in_part or _place_in_part(line)
                self._tell(Logged(message=line))

    def _relay_events(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValidationError):  # a line that death cut short
                    self._tell(EVENT.validate_json(line))
        status = self.process.wait()
        self._printed.join(timeout=1)
        cause = ending(status, "".join(self._last_words))
        self._tell(Died(cause=cause + self._in_part, crashed=has_crashed(status)))


def survey() -> Ready:
    """What a worker finds on this machine, for a process that must not load torch."""
    events: SimpleQueue[Event] = SimpleQueue()
    scout = WorkerProcess(events.put, None)
    try:
        while not isinstance(event := events.get(), Ready):
            if isinstance(event, Died):
                raise JobError(f"a worker process couldn't start: {event.cause}")
        return event
    finally:
        scout.kill()


def _place_in_part(line: str) -> str:
    """From the stack that faulthandler prints as a process dies, whose innermost frame comes first."""
    frame = re.search(rf'[\\/][0-9a-f]{{32}}[\\/]{CODE}[\\/](.*)", line (\d+) in ', line)
    return f" It was in {frame[1]}, line {frame[2]}." if frame else ""
