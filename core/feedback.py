"""How a long operation keeps its user informed: by notes, and by its progress."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

Notify = Callable[[str], None]  # takes a note, which a command prints on standard error
Progress = Callable[[str, int, int | None], None]  # takes the step's name, how much is done, and the total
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
