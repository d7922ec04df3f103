"""How a long operation keeps its user informed: by notes, and by its progress, which it may also save."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Notify = Callable[[str], None]  # takes a note, which a command prints on standard error
Progress = Callable[[str, int, int | None], None]  # takes the step's name, how much is done, and the total
State = dict[str, Any]  # tensors, numbers, lists and dicts: what torch.load accepts with weights_only
DOWNLOADING = "Downloading"  # begins the name of a step that counts bytes


def unheard(note: str) -> None:
    """Ignore a note."""


def unwatched(step: str, done: int, total: int | None) -> None:
    """Ignore progress."""


@dataclass(frozen=True)
class Feedback:
    notify: Notify = unheard
    progress: Progress = unwatched


def short_list(names: Sequence[object], most: int) -> str:
    """Return the first names and the number of the rest, as in "a, b, and 3 more"."""
    rest = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def indented_list(lines: Sequence[str], most: int) -> Iterator[str]:
    """Yield the first lines, indented, and then one that counts the rest."""
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more"


class Monitor:
    """What a job reports to, and saves through. This one ignores everything, and the queue has a subclass."""

    def advance(self, done: int, total: int) -> None:
        """Report that `done` of `total` equal steps are finished."""

    def log(self, message: str) -> None:
        """Add a line to the job's log."""

    def offer(self, state: Callable[[], State]) -> None:
        """Offer a point to resume from. The monitor calls `state` only if it decides to save."""

    def resume(self) -> State | None:
        """Return the state that an interrupted attempt saved last, if there is one."""
        return None
