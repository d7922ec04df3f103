"""Start worker processes: how many, in which environment, and with which GPU. It imports no torch."""

import os
import re
from dataclasses import replace
from queue import SimpleQueue

from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.parts.snapshots import CODE
from fsl_tui.core.processes import ChildProcess, Exited, Printed, python_command, usable_cores
from fsl_tui.study.jobs.messages import Assignment, Died, Emit, Event, Logged, Ready

WORKERS_VARIABLE = "FSL_TUI_WORKERS"
WORKER_COMMAND = python_command("fsl_tui.study.jobs.worker")
WORKER_ENVIRONMENT = {
    # By default glibc returns each freed feature map to the kernel and faults it in again on the next
    # update, which costs a third of a training step or more.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONFAULTHANDLER": "1",  # a crash in native code then names the line that called it
    "PYTHONUTF8": "1",
}
_MOST_DEFAULT_WORKERS = 8  # each holds its own copy of torch
# A frame of a user's part, in the stack that faulthandler prints. The innermost frame comes first.
_FRAME_IN_PART = re.compile(rf'[\\/][0-9a-f]{{32}}[\\/]{CODE}[\\/](.*)", line (\d+) in ')


def asked_workers() -> int | None:
    """Return the value of FSL_TUI_WORKERS, if it is set. Zero means that nothing starts in the background."""
    asked = os.environ.get(WORKERS_VARIABLE, "").strip()
    if asked and not (asked.isdecimal() and int(asked) <= 256):
        raise InputError(f"{WORKERS_VARIABLE} is {asked!r}. Set it to a number from 0 to 256, or unset it.")
    return int(asked) if asked else None


def cpu_workers() -> int:
    """Return how many jobs run at once on this machine's CPU."""
    return asked_workers() or min(usable_cores(), _MOST_DEFAULT_WORKERS)


class WorkerProcess:
    """A worker, as its parent sees it. `emit` gets its events from other threads, and the last is Died.

    It sees no GPU but `device`. With None it sees them all, and can report which there are.
    """

    def __init__(self, emit: Emit, device: str | None, **variables: str) -> None:
        self._emit, self.confined = emit, device is not None
        self._place_of_crash = ""
        variables = WORKER_ENVIRONMENT | (_showing_only(device) if device else {}) | variables
        self._child = ChildProcess(WORKER_COMMAND, self._receive, variables)

    @property
    def is_alive(self) -> bool:
        return self._child.is_alive

    def send(self, task: Assignment) -> None:
        self._child.send(replace(task, confined=self.confined))

    def kill(self) -> None:
        self._child.kill()

    def _receive(self, message: Event | Printed | Exited) -> None:
        match message:
            case Printed(line):
                if not self._place_of_crash and (frame := _FRAME_IN_PART.search(line)):
                    self._place_of_crash = f" It was in {frame[1]}, line {frame[2]}."
                self._emit(Logged(line))
            case Exited():
                self._emit(Died(message.cause + self._place_of_crash, message.was_killed))
            case _:
                self._emit(message)


def survey() -> Ready:
    """Return the devices that a worker finds on this machine, for a process that must not load torch."""
    events = SimpleQueue[Event]()
    worker = WorkerProcess(events.put, None)
    try:
        while not isinstance(event := events.get(), Ready):
            if isinstance(event, Died):
                raise JobError(f"a worker process couldn't start: {event.cause}")
        return event
    finally:
        worker.kill()


def _showing_only(device: str) -> dict[str, str]:
    """Return the variables under which a process sees this GPU alone, as cuda:0, or no GPU at all.

    Otherwise PyTorch takes memory on the first GPU, even to step an optimiser on the CPU.
    """
    kind, _, number = device.partition(":")
    # AMD's builds call their GPUs cuda too, and prefer the second name where it is set.
    names = ["CUDA_VISIBLE_DEVICES", *({"HIP_VISIBLE_DEVICES"} & set(os.environ))]
    visible = "-1"  # on Windows, an empty variable is an unset one
    if kind == "cuda":
        visible = number or "0"
        if (allowed := os.environ.get(names[-1])) is not None:  # cuda:N is then the Nth of these
            visible = dict(enumerate(allowed.split(","))).get(int(visible), "").strip() or "-1"
    return dict.fromkeys(names, visible)
