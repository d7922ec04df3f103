"""How our child processes are started, and how they end, on each system."""

import os
import signal
import subprocess
import sys
from typing import Any

_KILL = 9  # SIGKILL, a name that Windows lacks
_WINDOWS_FAULT = 0xC0000000  # statuses from here up tell of a crash
_WINDOWS_NO_MEMORY = (0xC0000017, 0xC000012D)


def apart() -> dict[str, Any]:
    """Popen's arguments for a child that neither Ctrl-C nor closing the terminal reaches."""
    if sys.platform == "win32":  # with a hidden console of its own: with none, its children would open one
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def confined_to(device: str) -> dict[str, str]:
    """The environment in which a process sees this GPU alone, as cuda:0, or else none.

    Otherwise PyTorch takes memory on the first GPU, even to step an optimiser on the CPU.
    """
    kind, _, number = device.partition(":")
    # AMD's builds call their GPUs cuda too, and prefer the second name where it is set.
    names = ["CUDA_VISIBLE_DEVICES", *({"HIP_VISIBLE_DEVICES"} & set(os.environ))]
    own = "-1"  # on Windows, an empty variable is an unset one
    if kind == "cuda":
        own = number or "0"
        if (allowed := os.environ.get(names[-1])) is not None:  # cuda:N is then the Nth of these
            own = dict(enumerate(allowed.split(","))).get(int(own), "").strip() or "-1"
    return dict.fromkeys(names, own)


def was_killed(status: int) -> bool:
    """From outside, which may not happen again. Windows doesn't tell."""
    return -status in (_KILL, signal.SIGTERM)


def has_crashed(status: int) -> bool:
    """In native code."""
    if status >= _WINDOWS_FAULT:
        return status not in _WINDOWS_NO_MEMORY
    return -status in (signal.SIGABRT, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


def ending(status: int, last_words: str) -> str:
    hint = ", as happens when memory runs out" * (status in (-_KILL, *_WINDOWS_NO_MEMORY))
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}."
    if status >= _WINDOWS_FAULT:
        return f"it was ended by the error 0x{status:X}{hint}."
    return f"it exited with status {status}: {last_words}"
