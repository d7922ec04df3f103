"""List a folder's files in one order on every disk, without what operating systems leave lying about.

`os.walk` goes round in circles when it follows links, and lists named pipes, which block when opened.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import IMAGE_SUFFIXES

# Python's own functions for making and removing folders call themselves once a level, and fail near 1,000.
MAX_DEPTH = 250
_NAMED_CHARACTERS = 200
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})


def is_ignored(name: str) -> bool:
    """`name` is one file's or folder's. Office marks an open document with a file that starts with ~$."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def suffix(name: str) -> str:
    """In lower case, with its dot. A Path for each of a million names would take seconds."""
    _, dot, ending = name.rpartition("/")[2].rpartition(".")
    return dot + ending.lower() if dot else ""


def is_image(name: str) -> bool:
    return suffix(name) in IMAGE_SUFFIXES


def check_depth(name: str) -> None:
    """`name` is a relative path with slashes."""
    if name.count("/") > MAX_DEPTH:
        raise InputError(
            f"The folders in {'/'.join(name.split('/')[:3])} are nested over {MAX_DEPTH} deep, the limit. "
            "Move the images up, or that folder away."
        )


def walk(folder: Path) -> Iterator[str]:
    """Every file below `folder`, as a relative path with slashes. Links are followed, but not in circles."""
    return (name for name in walk_with_folders(folder) if not name.endswith("/"))


def walk_with_folders(folder: Path) -> Iterator[str]:
    """As `walk`, with each folder before its files. A folder's name ends in a slash."""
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
