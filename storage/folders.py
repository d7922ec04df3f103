"""Write several files into a user's folder, all of them or none."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fsl_tui.core.errors import FileError, special_kind, writing
from fsl_tui.storage.files import (
    PARTIAL,
    OutputKind,
    check_room,
    require_no_loss,
    require_outside_workspaces,
    sync,
)

_NEW = "new"


def check_folder(folder: Path, kind: OutputKind, names: Iterable[str] = ()) -> None:
    """Refuse now what `together` would refuse after long work, for the files of these names."""
    with writing(f"to {folder}"):
        require_outside_workspaces(folder)
        if folder.exists() and not folder.is_dir():
            raise FileError.of(
                f"write to {folder}", f"it is {special_kind(folder) or 'a file'}. Name a folder"
            )
        for name in names:
            require_no_loss(folder / name, kind)
        check_room(folder)


@contextmanager
def together(folder: Path, kind: OutputKind, last: str = "", obsolete: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose files join those in `folder` once all are written.

    They replace only files of their `kind`. The `obsolete` files go, and the file named `last` arrives last.
    After a failure, `folder` holds what it held before.
    """
    check_folder(folder, kind)
    with writing(f"to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=PARTIAL, ignore_cleanup_errors=True) as scratch:
            staged = Path(scratch, _NEW)
            staged.mkdir()
            yield staged
            arriving = sorted(_moves(staged, folder, kind), key=lambda move: move[1] == folder / last)
            leaving = {*obsolete, *(place for _, place in arriving if place.exists())} - {folder / last}
            aside = [(path, Path(scratch, str(number))) for number, path in enumerate(sorted(leaving))]
            _move_all(aside + arriving)


def unfinished(folder: Path, name: str) -> list[Path]:
    """The files of this name that a killed process was about to move in."""
    return list(folder.glob(f"{PARTIAL}*/{_NEW}/{name}"))


def _moves(made: Path, place: Path, kind: OutputKind) -> Iterator[tuple[Path, Path]]:
    if made.is_dir() and place.is_dir():
        for child in sorted(made.iterdir()):
            yield from _moves(child, place / child.name, kind)
        return
    require_no_loss(place, kind)
    if place.exists():
        if made.is_dir():
            raise FileError.of(f"write {place}", "it is a file, and is left alone. Use another --out")
        sync(made)  # before the old one is given up
    yield made, place


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, place in moves:
            source.replace(place)
            done.append((source, place))
    except BaseException:
        for source, place in reversed(done):
            with suppress(OSError):
                place.replace(source)
        raise
