"""Start child processes, exchange messages with them, and count the cores that they may use.

The parent makes a `ChildProcess`, and the child a `ParentLink`. Their messages are pickled objects on the
child's standard input and output. For a single call, use `call_in_child`.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, TypeVar

from fsl_tui.core.errors import InputError

T = TypeVar("T")

WORKERS_VARIABLE = "FSL_TUI_WORKERS"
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
# The child's messages follow this line. Before it, standard output is text, as from a sitecustomize.py.
_START_OF_MESSAGES = b"fsl-tui: messages follow\n"
_SIGKILL = 9  # Windows lacks the name
_WINDOWS_CRASH = 0xC0000000  # and every higher status
_WINDOWS_NO_MEMORY = (0xC0000017, 0xC000012D)
_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return how many cores this process may use, given its affinity and any container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        with suppress(OSError, ValueError):  # without a limit, the quota is "max" or -1
            text = " ".join((_CGROUP / name).read_text(encoding="ascii") for name in names)
            quota, period = map(int, text.split())
            if quota > 0 and period > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def asked_workers() -> int | None:
    """Return the value of FSL_TUI_WORKERS, if it is set. Zero means that nothing starts in the background."""
    asked = os.environ.get(WORKERS_VARIABLE, "").strip()
    if asked and not (asked.isdecimal() and int(asked) <= 256):
        raise InputError(f"{WORKERS_VARIABLE} is {asked!r}. Set it to a number from 0 to 256, or unset it.")
    return int(asked) if asked else None


def cpu_workers() -> int:
    """Return how many jobs run at once on this machine's CPU."""
    return asked_workers() or min(usable_cores(), _MOST_DEFAULT_WORKERS)


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs a module.

    -P keeps the current folder off the import path, where a user's `random.py` would hide Python's.
    """
    return [sys.executable, "-P", "-m", module, *arguments]


def detached() -> dict[str, Any]:
    """Return Popen's arguments for a child that neither Ctrl-C nor closing the terminal reaches."""
    if sys.platform == "win32":  # it gets a hidden console: with none, its children would open one
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


@dataclass(frozen=True)
class Printed:
    """A line that the child or one of its libraries printed."""

    line: str


@dataclass(frozen=True)
class Exited:
    """The child has ended."""

    status: int
    last_line: str = ""

    @property
    def was_killed(self) -> bool:
        """Whether it was ended from outside, which may not happen again. Windows doesn't tell."""
        return -self.status in (_SIGKILL, signal.SIGTERM)

    @property
    def cause(self) -> str:
        """How it ended, in words that can follow a colon."""
        status = self.status
        hint = ", as happens when memory runs out" if status in (-_SIGKILL, *_WINDOWS_NO_MEMORY) else ""
        if status < 0:
            return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}."
        if status >= _WINDOWS_CRASH:
            return f"it was ended by the error 0x{status:X}{hint}."
        return f"it exited with status {status}: {self.last_line}"


class ChildProcess:
    """The parent's side. Ctrl-C doesn't reach the child, so the parent must `kill` it.

    `receive` is called from other threads: with each of the child's messages, with a `Printed` for each line
    that it prints, and at last with `Exited`. `variables` are added to the child's environment.
    """

    def __init__(
        self,
        command: Sequence[str],
        receive: Callable[[Any], object],
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._receive, self._last_line = receive, ""
        self._outbox = SimpleQueue[object]()
        pipe, environment = subprocess.PIPE, {**os.environ, **(variables or {})}
        self._process: subprocess.Popen[bytes] = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, **detached()
        )
        self._printing = _start_thread(self._relay_printed, self._process.stderr)
        _start_thread(self._relay_messages, self._process.stdout)
        _start_thread(self._write_messages, self._process.stdin)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        """Send anything but None, without waiting. A dead child is reported by `Exited`, and not here."""
        self._outbox.put(message)

    def kill(self, wait: bool = True) -> None:
        """End the child now. Without `wait`, it may hold its memory and files for another moment."""
        self._process.kill()
        if wait:
            self._process.wait()

    def _write_messages(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # Windows has no BrokenPipeError for a dead child
            while (message := self._outbox.get()) is not None:
                pickle.dump(message, pipe)
                pipe.flush()

    def _relay_printed(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._relay_line(line)

    def _relay_line(self, encoded: bytes) -> None:
        for part in encoded.splitlines():  # a progress bar ends its lines with a carriage return alone
            if line := part.decode(errors="replace").rstrip():
                self._last_line = line
                self._receive(Printed(line))

    def _relay_messages(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                if line.endswith(_START_OF_MESSAGES):
                    break
                self._relay_line(line)
            for message in _unpickled(pipe):
                self._receive(message)
        self._outbox.put(None)  # this closes its input, which ends a child whose messages are garbled
        status = self._process.wait()
        self._printing.join(timeout=1)
        self._receive(Exited(status, self._last_line))


class ParentLink:
    """The child's side. Iterating over it yields the parent's messages, until the parent is gone.

    It takes over standard input and output. So a `print` arrives as `Printed`, and an `input()` or a
    `breakpoint()` in a user's code can't take a message.
    """

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._sending = threading.Lock()
        self._write(_START_OF_MESSAGES)

    def __iter__(self) -> Iterator[Any]:
        return _unpickled(self._input)

    def send(self, message: object) -> None:
        """Send a message from any thread. If the parent is gone, nothing happens."""
        self._write(pickle.dumps(message))

    def _write(self, content: bytes) -> None:
        with self._sending, suppress(OSError):
            self._output.write(content)
            self._output.flush()


def call_in_child(function: Callable[[], T], variables: Mapping[str, str] | None = None) -> T | None:
    """Return what `function` returns in a new process, or None if it raises or the process dies.

    Give a module's function, or a `partial` of one. What it prints is dropped.
    """
    inbox = SimpleQueue[Any]()
    child = ChildProcess(python_command(__name__), inbox.put, variables)
    try:
        child.send(function)
        while isinstance(answer := inbox.get(), Printed):
            pass
        return None if isinstance(answer, Exited) else answer
    finally:
        child.kill()


def _unpickled(pipe: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError, OSError, pickle.UnpicklingError):  # the writer's death may cut a message short
        while True:
            yield pickle.load(pipe)


def _start_thread(relay: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=relay, args=(pipe,), daemon=True)
    thread.start()
    return thread


def _answer_one_call() -> None:
    parent = ParentLink()
    try:
        parent.send(next(iter(parent))())
    finally:
        os._exit(0)  # a user's code may have left threads


if __name__ == "__main__":
    _answer_one_call()
