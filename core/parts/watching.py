"""Watch a user's code as it runs, so that an error or a hang is reported with its part and its line."""

import faulthandler
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, Self

from fsl_tui.core.errors import JobError
from fsl_tui.core.specs.parts import PartKind, PartSettings

TIME_LIMIT, LOADING_TIME_LIMIT = 60.0, 600.0  # seconds, for one call. Loading may download weights
_TICK_SECONDS, _GRACE_SECONDS = 0.25, 10.0

Frames = Iterable[tuple[FrameType, int]]  # the innermost first


class PartError(JobError):
    """A part has raised an error, hung, or returned something unusable."""


@dataclass(frozen=True, eq=False)
class LoadedPart:
    """A part's function or class, with its settings and the files that it came from."""

    kind: PartKind
    name: str
    root: Path
    files: frozenset[Path]
    entry: Path
    value: Any = None
    settings: PartSettings = ()

    def __deepcopy__(self, _: object) -> Self:
        return self

    def make(self, *arguments: object) -> Any:
        """Call the function or class, with its settings."""
        return self.value(*arguments, **dict(self.settings))

    @property
    def time_limit(self) -> float:
        return float(getattr(self.value, "time_limit", TIME_LIMIT))

    def fault(self, what: str, *, of: object = None) -> PartError:
        """Return the error for a bad result. It names the line that defines `of`, or else the part."""
        return PartError(f"{self.at(self.definition(of))} {what}.")

    def at(self, place: str) -> str:
        """Return the subject of an error message."""
        return f"The {self.kind} {self.name} ({place})"

    def place(self, file: Path, line: int | None) -> str:
        return file.relative_to(self.root).as_posix() + (f", line {line}" if line else "")

    def definition(self, of: object = None) -> str:
        """Return the file and line that define `of` if that is the part's code, and else the part."""
        members = (getattr(self.value, name, None) for name in ("forward", "__init__"))
        for thing in (of, self.value, *members):
            code = getattr(inspect.unwrap(thing), "__code__", None) if callable(thing) else None
            if code and Path(code.co_filename) in self.files:
                return self.place(Path(code.co_filename), code.co_firstlineno)
        with suppress(OSError, TypeError):  # a class that only inherits its methods
            if (file := Path(inspect.getfile(self.value))) in self.files:
                return self.place(file, inspect.getsourcelines(self.value)[1])
        return self.place(self.entry, None)


@dataclass(frozen=True)
class _Call:
    parts: tuple[LoadedPart, ...]
    limit: float
    began: float
    thread: int


_calls: list[_Call] = []  # under way, the outermost first


def inside_a_part() -> bool:
    """Return whether this thread is running a part's code."""
    return any(call.thread == threading.get_ident() for call in _calls)


@contextmanager
def watched(*parts: LoadedPart, at_least: float = 0.0) -> Iterator[None]:
    """Turn any error in the block into a PartError that names one of these parts, and time the block.

    `at_least` raises the time limit. With no parts, it does nothing.
    """
    if not parts:
        yield
        return
    limit = max(at_least, *(part.time_limit for part in parts))
    _calls.append(call := _Call(parts, limit, time.monotonic(), threading.get_ident()))
    try:
        yield
    except PartError as error:
        if caller := _running(parts, _frames(error)):
            raise PartError(f"{error} {caller} called it.") from error
        raise
    except (Exception, SystemExit) as error:
        raise PartError(f"{_culprit(parts, _frames(error))} raised {_described(error)}") from error
    finally:
        _calls.remove(call)


@contextmanager
def watch_for_hangs(give_up: Callable[[PartError], object]) -> Iterator[None]:
    """Call `give_up`, from another thread, when a `watched` block exceeds its time limit.

    Python can't stop a thread, so `give_up` must end the process.
    """
    over = threading.Event()

    def watch() -> None:
        while not over.is_set():
            # Native code that hangs while it holds the GIL stops this thread too. faulthandler then exits.
            if armed := list(_calls):
                faulthandler.dump_traceback_later(armed[0].limit + _GRACE_SECONDS, exit=True, file=2)
            over.wait(_TICK_SECONDS)
            if armed:
                faulthandler.cancel_dump_traceback_later()
            for call in list(_calls):
                if time.monotonic() - call.began > call.limit:
                    give_up(_hang(call))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _hang(call: _Call) -> PartError:
    frames = traceback.walk_stack(sys._current_frames()[call.thread])
    return PartError(
        f"{_culprit(call.parts, frames)} was still running after {call.limit:g} s in one call, and was "
        "stopped. If it needs longer, give it the attribute `time_limit`, in seconds."
    )


def _frames(error: BaseException) -> Frames:
    return reversed(list(traceback.walk_tb(error.__traceback__)))


def _running(parts: Iterable[LoadedPart], frames: Frames) -> str | None:
    """Return the innermost place in the frames that is in one of the parts' files."""
    for frame, line in frames:
        for part in parts:
            if (file := Path(frame.f_code.co_filename)) in part.files:
                return part.at(part.place(file, line))
    return None


def _culprit(parts: tuple[LoadedPart, ...], frames: Frames) -> str:
    """Name the part that was running, or all of them if no frame is a user's, as in a backward pass."""
    candidates = (part.at(part.definition()) for part in parts)
    return _running(parts, frames) or " or ".join(candidates).replace("or The", "or the")


def _described(error: BaseException) -> str:
    """Return the error's type and first line, with a hint for the usual mistakes."""
    first_line = str(error).strip().partition("\n")[0].removesuffix(".")
    words = f"{type(error).__name__}{': ' * bool(first_line)}{first_line}."
    if isinstance(error, TypeError) and "positional argument" in first_line:
        return f"{words} Is it that kind of part? `fsl-tui parts check` can tell you."
    if isinstance(error, FileNotFoundError):
        return f"{words} List data files in PART_FILES, and open them relative to __file__."
    if isinstance(error, ModuleNotFoundError):
        return (
            f"{words} If it is a package, install it where the jobs run. If it is a file of yours, put it "
            "beside the part's file and name it in an import statement. To reach one in the folder above, "
            "add an empty __init__.py beside the part's file."
        )
    return words
