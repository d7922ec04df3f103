"""Running out of memory, which each device and library reports in its own way. It needs no torch."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from fsl_tui.core.errors import JobError, OutOfMemory

# Only CUDA's allocator has an error of its own. The others raise a RuntimeError with these words.
_WORDS = {
    "GPU": re.compile(
        r"(CUDA|HIP|MPS backend)( error:| driver error:)? out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED"
        r"|Invalid buffer size: "
    ),
    "machine": re.compile(r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory"),
}


def what_ran_out(error: BaseException | None) -> str | None:
    """Whose memory, "GPU" or "machine". It looks through errors that were raised in this one's place."""
    while error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return "machine"
        if isinstance(error, RuntimeError) and not isinstance(error, JobError):  # ours quote users' names
            for whose, words in _WORDS.items():
                if words.search(str(error)):
                    return whose
            if type(error).__name__ == "OutOfMemoryError":
                return "GPU"
        error = error.__cause__ or error.__context__
    return None


def raise_if_out_of_memory(error: BaseException, doing: str = "") -> None:
    """Raise OutOfMemory if that is the error's cause. Call it before blaming a file for an error."""
    if isinstance(error, OutOfMemory):
        raise error
    if whose := what_ran_out(error):
        raise OutOfMemory.of(doing, whose) from error


@contextmanager
def memory_reported(doing: str = "") -> Iterator[None]:
    """Turns running out of memory into OutOfMemory, whatever it was reported as. `doing`: "loading X"."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error, doing)
        raise
