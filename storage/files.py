"""Write files and folders so that a failure leaves nothing half written, and nothing of the user's is lost.

- `atomic` writes one file of ours.
- `output` writes one file that a user named, and `output_folder` several. They replace only files of the same
  kind. `check_output` and `check_folder` raise the same errors before any long work is done.
- `scratch` gives a folder on the workspace's disk, from which finished files can be renamed into place.
"""

import errno
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fsl_tui.core.errors import FileError, InputError, is_out_of_room, special_kind, why_unwritten, writing
from fsl_tui.storage.workspace import PARTIAL, Files, require_outside_workspaces

_SCRATCH = f"{PARTIAL}import-"
_STAGED = "new"  # in the temporary folder of `output_folder`, it holds the files that will be moved in


# One file


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary file, which becomes `path` once it is complete and on the disk.

    Only a regular file is replaced, and a link to one stays a link. The new file follows the umask, and is
    no more open than the old one. A failure to write is a FileError, and leaves the old file as it was.
    """
    with writing(path):
        target = _resolve_target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=PARTIAL) as folder:
            partial = Path(folder) / path.name
            mode = _default_mode(partial) & (target.stat().st_mode | 0o600 if target.exists() else 0o777)
            yield partial
            if stat.S_IMODE(partial.stat().st_mode) != mode:  # safetensors chooses 0600
                partial.chmod(mode)
            sync(partial)
            partial.replace(target)


def check_writable(path: Path) -> None:
    """Raise now the error that `atomic` would raise later. Nothing is made or changed."""
    with writing(path):
        target = _resolve_target(path)
        if target.exists():
            target.open("r+b").close()
        _check_room(target.parent)


def sync(path: Path) -> None:
    """Wait until the file's content is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _resolve_target(path: Path) -> Path:
    """Follow the path's links, and refuse anything there that mustn't be replaced."""
    if kind := special_kind(path):
        raise FileError.of(f"write {path}", f"it is {kind}, and is left alone. Name a regular file")
    with suppress(FileNotFoundError):
        if _is_standard_stream(path.stat()):  # /dev/stdout under `>> log` leads to the log
            raise FileError.of(f"write {path}", "this command's own output goes there. Name another file")
    return Path(os.path.realpath(path))


def _is_standard_stream(file: os.stat_result) -> bool:
    with suppress(OSError):  # one is closed
        return any(os.path.samestat(file, os.fstat(stream)) for stream in (1, 2))
    return False


def _default_mode(unused: Path) -> int:
    """Return the mode of a new file by making one. Asking for the umask would change it for other threads."""
    unused.touch()
    mode = stat.S_IMODE(unused.stat().st_mode)
    unused.unlink()
    return mode


def _check_room(folder: Path) -> None:
    """Raise the OSError that a write in this folder would, even if the folder has yet to be made."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
        probe.write(b"x")  # an empty file fits on a full disk


# Files and folders that a user named


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that users ask us to write."""

    name: str  # such as "a model file"
    recognises: Callable[[Path], bool]  # judges a regular file that isn't empty, by its content


@contextmanager
def output(path: Path, kind: OutputKind) -> Iterator[Path]:
    """Write a file as `atomic` does, but replace only an empty file or one of this kind."""
    check_output(path, kind)
    with atomic(path) as partial:
        yield partial
        _require_replaceable(path, kind)  # a file may have arrived meanwhile


def check_output(path: Path, kind: OutputKind) -> None:
    """Raise now the error that `output` would raise later. Nothing is made or changed."""
    _require_replaceable(path, kind)
    check_writable(path)


@contextmanager
def output_folder(
    folder: Path, kind: OutputKind, last: str = "", obsolete: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty folder, whose files are moved into `folder` once all are written.

    They replace only files of their `kind`. The `obsolete` files are deleted, and the file named `last` is
    moved in last. After a failure, `folder` holds what it held before.
    """
    check_folder(folder, kind)
    with writing(f"to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=PARTIAL, ignore_cleanup_errors=True) as temporary:
            staged = Path(temporary, _STAGED)
            staged.mkdir()
            yield staged
            moves_in = sorted(_plan_moves(staged, folder, kind), key=lambda move: move[1] == folder / last)
            old = {*obsolete, *(target for _, target in moves_in if target.exists())} - {folder / last}
            moves_out = [(path, Path(temporary, str(number))) for number, path in enumerate(sorted(old))]
            _move_all(moves_out + moves_in)


def check_folder(folder: Path, kind: OutputKind, names: Iterable[str] = ()) -> None:
    """Raise now the error that `output_folder` would raise later, for the files of these names."""
    with writing(f"to {folder}"):
        require_outside_workspaces(folder)
        if folder.exists() and not folder.is_dir():
            raise FileError.of(
                f"write to {folder}", f"it is {special_kind(folder) or 'a file'}. Name a folder"
            )
        for name in names:
            _require_replaceable(folder / name, kind)
        _check_room(folder)


def staged_files(folder: Path, name: str) -> list[Path]:
    """Return the files of this name that a killed `output_folder` was about to move into the folder."""
    return list(folder.glob(f"{PARTIAL}*/{_STAGED}/{name}"))


def _require_replaceable(path: Path, kind: OutputKind) -> None:
    """Apply the rule for all outputs: the path is free, or holds an empty file or one of this kind."""
    with writing(path):
        require_outside_workspaces(path)  # first, since reading a database drops SQLite's locks on it
        target = _resolve_target(path)
        if target.exists() and target.stat().st_size and not kind.recognises(path):
            raise InputError(
                f"{path} exists and isn't {kind.name}, so it is left alone. Choose another name."
            )


def _plan_moves(staged: Path, target: Path, kind: OutputKind) -> Iterator[tuple[Path, Path]]:
    """Yield each move from `staged` to `target`. A folder that is new moves as a whole."""
    if staged.is_dir() and target.is_dir():
        for child in sorted(staged.iterdir()):
            yield from _plan_moves(child, target / child.name, kind)
        return
    _require_replaceable(target, kind)
    if target.exists():
        if staged.is_dir():
            raise FileError.of(f"write {target}", "it is a file, and is left alone. Use another --out")
        sync(staged)  # before the old file is given up
    yield staged, target


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves, or undo those that were made."""
    done = []
    try:
        for source, target in moves:
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            with suppress(OSError):
                target.replace(source)
        raise


# Folders for work in progress


@contextmanager
def scratch(files: Files) -> Iterator[Path]:
    """Yield a temporary folder in the workspace. Those that killed processes left are deleted first."""
    files.require_writable()
    place = f"to the workspace {files.root}"
    with writing(place):
        for old in abandoned_scratch(files):
            shutil.rmtree(old, ignore_errors=True)
        with FileLock(files.open_lock):  # so that no folder is seen before it has its lock
            folder = Path(tempfile.mkdtemp(dir=files.root, prefix=_SCRATCH))
            in_use = FileLock(folder / "lock")
            in_use.acquire()
    try:
        yield folder
    except OSError as error:
        cause = error
        if not is_out_of_room(error) and not shutil.disk_usage(folder).free:
            cause = OSError(errno.ENOSPC, "")  # numpy reports it without its number, or leaves a short file
        # An error of a file that is already open has no name.
        unnamed = error.filename is None and type(error) is OSError and error.errno == errno.EIO
        if not (is_out_of_room(cause) or unnamed or str(error.filename).startswith(str(files.root))):
            raise
        raise FileError.of(f"write {place}", why_unwritten(cause), cause.errno) from None
    finally:
        in_use.release()
        shutil.rmtree(folder, ignore_errors=True)


def abandoned_scratch(files: Files) -> list[Path]:
    """Return the scratch folders whose processes were killed."""
    abandoned = []
    with FileLock(files.open_lock):
        for folder in files.root.glob(f"{_SCRATCH}*"):
            with suppress(OSError):  # its process has just deleted it
                if not is_locked(folder / "lock"):
                    abandoned.append(folder)
    return abandoned


def temporary_folder(owner: object) -> Path:
    """Make a folder among the system's temporary files, which lasts as long as `owner` lives."""
    folder = Path(tempfile.mkdtemp(prefix="fsl-tui-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder


def is_locked(path: Path) -> bool:
    """Return whether anybody holds this lock file."""
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
