"""List a folder's files in one order on every disk, without what operating systems leave lying about.

`os.walk` goes round in circles when it follows links, and lists named pipes, which block when opened.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import IMAGE_SUFFIXES

# Python's own functions for making and removing folders call themselves once a level, and fail near 1,000.
MAX_DEPTH = 250
_NAMED_CHARACTERS = 200
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})

T = TypeVar("T")
K = TypeVar("K")


def is_ignored(name: str) -> bool:
    """Tell whether one file's or folder's name is hidden or litter. Office marks an open file with ~$."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


# Paths are strings with slashes, since a Path for each of a million names would take seconds.


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    """Return a file's name without its extension, or an empty string if it has none."""
    return path.rpartition("/")[2].rpartition(".")[0]


def suffix(name: str) -> str:
    """Return a file's extension in lower case, with its dot."""
    _, dot, ending = name.rpartition("/")[2].rpartition(".")
    return dot + ending.lower() if dot else ""


def is_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def check_depth(name: str) -> None:
    """Refuse a relative path with slashes that is nested too deeply."""
    if name.count("/") > MAX_DEPTH:
        raise InputError(
            f"The folders in {'/'.join(name.split('/')[:3])} are nested over {MAX_DEPTH} deep, the limit. "
            "Move the images up, or that folder away."
        )


def walk(folder: Path) -> Iterator[str]:
    """Yield every file below `folder`, as a relative path with slashes. Links are followed."""
    return (name for name in walk_with_folders(folder) if not name.endswith("/"))


def walk_with_folders(folder: Path) -> Iterator[str]:
    """Yield what `walk` does, with each folder before its files. A folder's name ends in a slash."""
    return _walk(folder, "", frozenset())


def image_files(folder: Path) -> Iterator[Path]:
    return (folder / name for name in walk(folder) if is_image(name))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    check_depth(prefix)
    try:
        if (real := folder.resolve()) in above:
            return
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if not is_ignored(e.name)), key=lambda entry: entry.name)
    except OSError as error:
        name = str(folder) if len(str(folder)) <= _NAMED_CHARACTERS else f"{folder!s:.{_NAMED_CHARACTERS}}..."
        raise InputError(f"The folder {name} can't be listed: {error.strerror}.") from None
    if prefix:
        yield prefix
    for entry in entries:
        path = entry.path
        if entry.is_file(follow_symlinks=False):
            yield prefix + entry.name
        # isdir is False, not an error, for any link that leads nowhere.
        elif entry.is_dir(follow_symlinks=False) or os.path.isdir(path):  # noqa: PTH112
            yield from _walk(Path(path), f"{prefix}{entry.name}/", above | {real})
        elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            yield prefix + entry.name  # a broken link is named later as unreadable; a pipe is never opened


def spread(names: Sequence[T], most: int = 5) -> Sequence[T]:
    """Return an evenly spread sample."""
    return names if len(names) <= most else [names[n * len(names) // most] for n in range(most)]


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict[K, list[T]](list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    """Return how many steps two paths share at their start."""
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
