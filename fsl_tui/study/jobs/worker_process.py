"""A worker process as its parent sees it: an assignment goes one way, and events the other. No torch here."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from fsl_tui.core.errors import JobError
from fsl_tui.core.parts.snapshots import CODE
from fsl_tui.core.processes import WORKER_ENVIRONMENT, ChildProcess, Exited, Printed, python_command
from fsl_tui.core.specs.outcomes import Outcome

T = TypeVar("T")

WORKER_COMMAND = python_command("fsl_tui.study.jobs.worker")
# A frame of a user's part, in the stack that faulthandler prints. The innermost frame comes first.
_FRAME_IN_PART = re.compile(rf'[\\/][0-9a-f]{{32}}[\\/]{CODE}[\\/](.*)", line (\d+) in ')


@dataclass(frozen=True)
class Assignment:
    """A job for a worker to run."""

    spec: str  # as JSON
    device: str
    root: str  # the folder with the datasets and checkpoints
    awaited: bool = False  # whether another job needs this one
    float32: bool = False  # even on hardware that has bfloat16
    confined: bool = False  # whether the worker sees no GPU but `device`, and so knows it as cuda:0


@dataclass(frozen=True)
class Ready:
    """The worker has started, and can take a job."""

    devices: Sequence[str]  # those that it sees and can use, the best first
    troubles: Sequence[str] = ()  # why it can't use the other GPUs that it sees


@dataclass(frozen=True)
class Advanced:
    fraction: float  # of the job that is done


@dataclass(frozen=True)
class ProgressSaved:
    """The job has written the file from which it can resume."""


@dataclass(frozen=True)
class Logged:
    message: str


@dataclass(frozen=True)
class Finished:
    outcome: Outcome


@dataclass(frozen=True)
class Failed:
    cause: str
    lost: str | None = None  # the key of a finished job whose file is missing or unreadable
    fatal: bool = False  # the worker can take no other job


@dataclass(frozen=True)
class Died:
    """The worker is gone. Its parent reports this."""

    cause: str
    was_killed: bool = False  # from outside, which may not happen again


Event = Ready | Advanced | ProgressSaved | Logged | Finished | Failed | Died
Emit = Callable[[Event], object]


def arrivals(inbox: SimpleQueue[T], timeout: float) -> Iterator[T]:
    """Yield all that is in the inbox, after waiting up to `timeout` seconds for the first item."""
    with suppress(Empty):
        yield inbox.get(timeout=timeout)
        while True:
            yield inbox.get_nowait()


class WorkerProcess(ChildProcess):
    """A worker, as its parent sees it. `emit` gets its events from other threads, and the last is Died.

    It sees no GPU but `device`. With None it sees them all, and can report which there are.
    """

    def __init__(self, emit: Emit, device: str | None, **variables: str) -> None:
        self._emit, self.confined = emit, device is not None
        self._place_of_crash = ""
        variables = WORKER_ENVIRONMENT | (_showing_only(device) if device else {}) | variables
        super().__init__(WORKER_COMMAND, self._translate, variables)

    def send(self, message: Any) -> None:
        super().send(replace(message, confined=self.confined))

    def _translate(self, message: Event | Printed | Exited) -> None:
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
