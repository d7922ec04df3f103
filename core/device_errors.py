"""Tell the user what went wrong with a device: its memory ran out, or a GPU can't be used.

This module needs no torch, so the supervisor and the command line can import it.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from fsl_tui.core.errors import JobError, OutOfMemory

# Only CUDA's allocator has an error class for running out. The others raise a RuntimeError with these words.
_MESSAGES = {
    "GPU": re.compile(
        r"(CUDA|HIP|MPS backend)( error:| driver error:)? out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED"
        r"|Invalid buffer size: "
    ),
    "machine": re.compile(r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory"),
}


def what_ran_out(error: BaseException | None) -> str | None:
    """Return whose memory ran out, "GPU" or "machine", or None. The error's causes are searched too."""
    while error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return "machine"
        # A JobError may quote a user's text, which could look like one of the messages.
        if isinstance(error, RuntimeError) and not isinstance(error, JobError):
            for whose, message in _MESSAGES.items():
                if message.search(str(error)):
                    return whose
            if type(error).__name__ == "OutOfMemoryError":
                return "GPU"
        error = error.__cause__ or error.__context__
    return None


def raise_if_out_of_memory(error: BaseException, doing: str = "") -> None:
    """Raise OutOfMemory if that is the error's cause. Call this before blaming a file for an error."""
    if isinstance(error, OutOfMemory):
        raise error
    if whose := what_ran_out(error):
        raise OutOfMemory.of(doing, whose) from error


@contextmanager
def memory_reported(doing: str = "") -> Iterator[None]:
    """Raise OutOfMemory in place of any error that it caused. `doing` is a phrase such as "loading X"."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error, doing)
        raise


def unused_gpu(trouble: str, instead: str) -> str:
    """Return the note that a GPU is left out because of `trouble`, and the device `instead` does the work."""
    kind = instead.partition(":")[0]
    outcome = "A GPU is left out." if kind == "cuda" else f"The work runs on the {kind.upper()}."
    return f"{outcome} {trouble}"
