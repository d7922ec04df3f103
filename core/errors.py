"""The failures that a user can act on. Each message names the thing, the cause and the way out."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_KINDS = {
    stat.S_IFDIR: "a folder",
    stat.S_IFIFO: "a pipe",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
    stat.S_IFSOCK: "a socket",
}
_NO_ROOM = {
    errno.ENOSPC: "its disk is full",
    errno.EDQUOT: "your quota on its disk is used up",
    errno.EFBIG: "it would be larger than its disk or `ulimit -f` allows",
}
_FREEING_MEMORY = {
    "GPU": "Stop other programs that use it, or use --device cpu.",
    "machine": "Close other programs, or use smaller images or a smaller network.",
}
# Only CUDA's allocator has an error class for running out. The others raise a RuntimeError with these words.
_OUT_OF_MEMORY = {
    "GPU": re.compile(
        r"(CUDA|HIP|MPS backend)( error:| driver error:)? out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED"
        r"|Invalid buffer size: "
    ),
    "machine": re.compile(r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory"),
}
_DEEPEST = 500  # folders in a path: pathlib makes them by recursion, which gives out near 1,000
_RUST_ERRNO = re.compile(r"(?:\(os error|Os \{ code:) (\d+)")  # safetensors raises no OSError


class InputError(ValueError):
    """The request can't be met as it was given, and nothing was changed."""


class JobError(RuntimeError):
    """A job can't finish, for a cause that needs no traceback."""


class OutOfMemory(JobError):
    """The work is too large for the memory that is free now. Nothing is wrong with its input."""

    @classmethod
    def of(cls, doing: str, whose: str = "machine") -> "OutOfMemory":
        """Return the error for the "machine" or the "GPU". `doing` is a phrase such as "reading a.png"."""
        when = f" while {doing}" if doing else ""
        return cls(f"The {whose} ran out of memory{when}. {_FREEING_MEMORY[whose]}")


class FileError(InputError, OSError):
    """A file can't be read or written. Its `strerror` is the cause and the way out, without the file."""

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[type["FileError"], tuple[object, ...], dict[str, object]]:
        """Say how to pickle it, since Dask's usual way fails on an error with two built-in bases."""
        return type(self), self.args, {"errno": self.errno, "strerror": self.strerror}

    @classmethod
    def of(cls, action: str, cause: str, code: int | None = None) -> "FileError":
        error = cls(f"Can't {action}: {cause}.")
        error.errno, error.strerror = code, cause
        return error


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, after a space, or "" if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(typed.casefold(), by_folded, n=1, cutoff=0.5)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def special_kind(path: Path) -> str | None:
    """Return what a path leads to, such as "a pipe", or None if that is a regular file or nothing."""
    try:
        mode = path.stat().st_mode
    except OSError:  # whoever opens it learns why
        return None
    return None if stat.S_ISREG(mode) else _KINDS.get(stat.S_IFMT(mode), "a special file")


def require_regular(path: Path) -> None:
    """Refuse to read a special file: a pipe would wait for ever for a writer, and a device may never end."""
    if kind := special_kind(path):
        raise FileError.of(f"read {path}", f"it is {kind}. Name a regular file")


def is_out_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


def why_unwritten(error: OSError) -> str:
    """Return why a write failed and the way out, in words that can follow a colon."""
    if error.errno in _NO_ROOM:
        return f"{_NO_ROOM[error.errno]}. Nothing is lost. Make room, then run this again"
    if isinstance(error, FileExistsError | NotADirectoryError):
        return "a file is where a folder should be. Choose another place"
    cause = (error.strerror or str(error)).removesuffix(".")
    return f"{cause[:1].lower()}{cause[1:]}. Nothing is lost. Fix that, or choose another place"


def require_shallow(what: str | Path) -> None:
    """Refuse a path whose folders are nested too deep to be made."""
    if str(what).count(os.sep) > _DEEPEST:
        cause = f"its folders are nested over {_DEEPEST} deep. Choose another place"
        raise FileError.of(f"write {str(what)[:60]}…", cause)


@contextmanager
def writing(what: str | Path) -> Iterator[None]:
    """Turn any failed write inside this block, in whichever library, into a FileError that names `what`."""
    require_shallow(what)
    try:
        yield
    except (InputError, JobError, BrokenPipeError):
        raise
    except Exception as error:
        if (cause := _os_error(error)) is None:
            raise
        raise FileError.of(f"write {what}", why_unwritten(cause), cause.errno) from error


def _os_error(error: Exception) -> OSError | None:
    """Return the OSError that is behind a library's error, if there is one."""
    if isinstance(error, OSError):
        return error
    if code := _RUST_ERRNO.search(str(error)):
        return OSError(int(code[1]), os.strerror(int(code[1])))
    earlier = error.__context__  # torch and zipfile fail again as they close the file
    return earlier if isinstance(earlier, OSError) and is_out_of_room(earlier) else None


def what_ran_out(error: BaseException | None) -> str | None:
    """Return whose memory ran out, "GPU" or "machine", or None. The error's causes are searched too."""
    while error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return "machine"
        # A JobError may quote a user's text, which could look like one of the messages.
        if isinstance(error, RuntimeError) and not isinstance(error, JobError):
            for whose, message in _OUT_OF_MEMORY.items():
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
