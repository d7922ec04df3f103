"""Run jobs in worker processes on this machine: one a GPU, and one a CPU core."""

import os
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue

from pydantic import ValidationError

from fsl_tui.jobs.executor import CannotStart, Vacancy
from fsl_tui.jobs.messages import EVENT, Died, Event, Failed, Finished, Logged, Ready, Task
from storage.queue import Claim

# -P keeps the current folder off the import path, where a user's own `core` could hide ours.
WORKER_COMMAND = [sys.executable, "-P", "-m", "fsl_tui.jobs.worker"]
WORKER_ENVIRONMENT = {
    # By default glibc returns each freed feature map to the kernel and faults it in again on the next
    # update, which costs a third of a training step or more.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUTF8": "1",
}


class _Worker:
    def __init__(self, device: str, inbox: "SimpleQueue[tuple[_Worker, Event]]") -> None:
        self.device, self._inbox = device, inbox
        self.ready = False
        self.claim: Claim | None = None
        self._last_words: deque[str] = deque(maxlen=1)
        self.process = subprocess.Popen(
            WORKER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | WORKER_ENVIRONMENT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl-C in `fsl-tui worker` is for the supervisor to handle
        )
        self._printed = threading.Thread(target=self._relay_output, daemon=True)
        self._printed.start()
        threading.Thread(target=self._relay_events, daemon=True).start()

    def send(self, task: Task) -> None:
        with suppress(BrokenPipeError):  # its death is reported as an event
            print(task.model_dump_json(), file=self.process.stdin, flush=True)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def _relay_output(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in filter(None, map(str.rstrip, lines)):
                self._last_words.append(line)
                self._inbox.put((self, Logged(message=line)))

    def _relay_events(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                with suppress(ValidationError):  # a line that death cut short
                    self._inbox.put((self, EVENT.validate_json(line)))
        status = self.process.wait()
        self._printed.join(timeout=1)
        if status >= 0:
            cause = f"it exited with status {status}: {''.join(self._last_words)}"
        else:
            hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
            cause = f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}."
        self._inbox.put((self, Died(cause=cause)))


class LocalExecutor:
    """Only a worker can tell which devices there are, since only workers import torch."""

    def __init__(self, cpu_workers: int) -> None:
        self._inbox: SimpleQueue[tuple[_Worker, Event]] = SimpleQueue()
        self._workers = [_Worker("cpu", self._inbox) for _ in range(cpu_workers)]
        self._kinds: list[str] = []  # of device, the best first

    def served(self) -> frozenset[str] | None:
        return frozenset([*self._kinds, "auto"]) if self._kinds else None

    def vacancies(self) -> list[Vacancy]:
        idle = [worker.device for worker in self._workers if worker.ready and worker.claim is None]
        return [
            Vacancy(
                device,
                frozenset([_kind(device), "auto"] if _kind(device) == self._kinds[0] else [_kind(device)]),
            )
            for device in idle
        ]

    def start(self, claim: Claim, task: Task) -> None:
        worker = next(w for w in self._workers if w.ready and w.claim is None and w.device == task.device)
        worker.claim = claim
        worker.send(task)

    def stop(self, claim: Claim) -> None:
        for worker in self._workers:
            if worker.claim == claim:
                self._replace(worker)

    def events(self, timeout: float) -> list[tuple[Claim, Event]]:
        found = []
        with suppress(Empty):
            while True:
                worker, event = self._inbox.get(timeout=timeout)
                timeout = 0
                claim = worker.claim
                if worker in self._workers:
                    self._note(worker, event)
                    if claim:
                        found.append((claim, event))
        return found

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()

    def _note(self, worker: _Worker, event: Event) -> None:
        if isinstance(event, Ready):
            worker.ready = True
            if not self._kinds:
                self._kinds = [_kind(device) for device in event.devices]
                self._workers += [_Worker(device, self._inbox) for device in event.devices if device != "cpu"]
        elif isinstance(event, Failed) and worker.device != "cpu":
            self._replace(worker)  # after some errors a GPU's context can run nothing more
        elif isinstance(event, Finished | Failed):
            worker.claim = None
        elif isinstance(event, Died):
            # Being killed may be chance. Crashing before the first job will happen again.
            if not worker.ready and -worker.process.returncode not in (signal.SIGKILL, signal.SIGTERM):
                raise CannotStart(f"A worker process couldn't start: {event.cause}")
            self._replace(worker)

    def _replace(self, worker: _Worker) -> None:
        worker.kill()
        self._workers[self._workers.index(worker)] = _Worker(worker.device, self._inbox)


def _kind(device: str) -> str:
    return device.partition(":")[0]
