"""The files of a workspace. Data and weights are named by content or specification, never by users.

- `results.db`: the queue and the results. A file `results.db-host@...` names the machine that uses it.
- `datasets/HASH/`: images and labels as `.npy` arrays, with `info.json`. `larger.zip` has the second view.
- `parts/`: copies of users' code.
- `weights/HASH/`: copies of the published networks that came as folders or files.
- `checkpoints/KEY.safetensors`: trained weights. A lost one is trained again when it is needed.
- `arrays/KEY.safetensors`: clusters, and the features of published networks and of adapted episodes. These
  too are made again.
- `calibrations/`: the fits of `fsl-tui calibrate`, as JSON.
- `embeddings/`: the features that `fsl-tui fit` has made of images. An image takes 48 kB and 13 kB more for
  `suggest`, or 89 and 17 kB with `--quality best`. Near 3 GB the least recently used go, but never those of
  the running command. `gc` clears it, and it can be deleted at any time.
- `progress/`, `logs/`: the saved state of unfinished jobs, and a log for each job. A job saves every two
  seconds, or less often where saving would take over 1% of its time.

`gc` keeps images and unfinished writes for ten minutes, in case they are in use. A workspace is migrated when
a later release opens it. One from a later release is refused and left as it is.
"""

import errno
import os
import re
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fsl_tui.core.errors import FileError, InputError, special_kind, writing
from fsl_tui.core.quantities import size

HOME_VARIABLE = "FSL_TUI_HOME"
PARTIAL = ".partial-"  # begins the name of whatever isn't whole yet
# Jobs stop before the disk is quite full, so that the database can still be opened and written.
RESERVE_BYTES = 50_000_000
ELSEWHERE = "Choose another with --workspace DIR or FSL_TUI_HOME."
_OWN_NAMES = re.compile(
    r"results\.db.*|.*\.lock|paused|(damaged|\.partial)-.*"
    r"|datasets|parts|weights|checkpoints|arrays|calibrations|embeddings|progress|logs|labelling",
    re.IGNORECASE,  # as the disks of macOS and Windows are
)


@dataclass(frozen=True)
class Files:
    root: Path
    spare: Path | None = field(default=None, compare=False)  # takes built-in datasets if `root` is read-only
    full: bool = field(default=False, compare=False)  # there was no room to open the database for writing

    @classmethod
    def locate(cls, workspace: str | Path | None = None) -> "Files":
        root = workspace or os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("fsl-tui")
        return cls(Path(os.path.expanduser(root)).absolute())  # noqa: PTH111 (Path's raises on an unknown ~user)

    @property
    def database(self) -> Path:
        return self.root / "results.db"

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def calibrations(self) -> Path:
        return self.root / "calibrations"

    @property
    def parts(self) -> Path:
        """A copy of each part from outside, in a folder that is named by its hash."""
        return self.root / "parts"

    @property
    def weights(self) -> Path:
        """A copy of each published network that came as files, in a folder that is named by its hash."""
        return self.root / "weights"

    @property
    def embeddings(self) -> Path:
        """What `fit` has made of images, by their content. It can be deleted at any time."""
        return self.root / "embeddings"

    @property
    def pause(self) -> Path:
        """While it exists, no job runs."""
        return self.root / "paused"

    @property
    def open_lock(self) -> Path:
        """Held for a moment, to open the database or to begin an import."""
        return self.root / "open.lock"

    @property
    def supervisor_lock(self) -> Path:
        return self.root / "supervisor.lock"

    @property
    def foreground_lock(self) -> Path:
        """`fsl-tui worker` holds it, and a background supervisor then gives way."""
        return self.root / "foreground.lock"

    @property
    def supervisor_log(self) -> Path:
        return self.root / "logs" / "supervisor.log"

    def dataset(self, content: str) -> Path:
        if self.spare and (made := Files(self.spare).dataset(content)).exists():
            return made
        return self.datasets / content

    def checkpoint(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.safetensors"

    def array(self, key: str) -> Path:
        """Clusters or features."""
        return self.root / "arrays" / f"{key}.safetensors"

    def progress(self, key: str) -> Path:
        return self.root / "progress" / f"{key}.pt"

    def of_job(self, key: str) -> tuple[Path, ...]:
        """All that a job may leave, but for its log."""
        return self.checkpoint(key), self.array(key), self.progress(key)

    def log(self, job_id: int) -> Path:
        return self.root / "logs" / f"{job_id}.log"

    def is_read_only(self) -> bool:
        """False where there is no workspace yet."""
        # Opening the database to find out would drop the locks that SQLite holds on it in this process.
        effective = os.access in os.supports_effective_ids
        return os.access(self.database, os.F_OK) and not all(
            os.access(path, os.W_OK, effective_ids=effective) for path in (self.root, self.database)
        )

    def require_writable(self) -> None:
        if self.full or self.is_read_only():
            raise self.refusal()

    def refusal(self) -> InputError:
        if self.full:
            return FileError.of(f"write to the workspace {self.root}", self.how_to_make_room(), errno.ENOSPC)
        return InputError(
            f"The workspace {self.root} is read-only, so it can only be browsed, queried and reported on. "
            "Work in a copy of it, with --workspace DIR or FSL_TUI_HOME."
        )

    def how_to_make_room(self) -> str:
        cache = f", such as the cache {self.embeddings}" * self.embeddings.exists()
        return (
            f"its disk is full. Nothing is lost. Make room by deleting other files there{cache}, then run "
            "this again. With a megabyte free, `fsl-tui gc` and `fsl-tui data remove NAME` can free more"
        )

    def why_full(self) -> str | None:
        if (free := shutil.disk_usage(self.root).free) >= RESERVE_BYTES:
            return None
        return (
            f"The disk of {self.root} is full: {size(free)} are free, and jobs need {size(RESERVE_BYTES)}. "
            "No finished work is lost, and the queue goes on once there is room."
        )


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def temporary_folder(owner: object) -> Path:
    """Among the system's temporary files, for as long as `owner` lives."""
    folder = Path(tempfile.mkdtemp(prefix="fsl-tui-"))
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return folder


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that users ask us to write."""

    name: str  # such as "a model file"
    recognises: Callable[[Path], bool]  # judges a regular file that isn't empty, by its content


def check_output(path: Path, kind: OutputKind) -> None:
    """Refuse now what `output` would refuse after long work. Nothing is made or changed."""
    require_no_loss(path, kind)
    check_writable(path)


@contextmanager
def output(path: Path, kind: OutputKind) -> Iterator[Path]:
    """Write a file that a user named, as `atomic` does. It replaces only a file of its own kind."""
    check_output(path, kind)
    with atomic(path) as partial:
        yield partial
        require_no_loss(path, kind)  # a file may have arrived meanwhile


def require_no_loss(path: Path, kind: OutputKind) -> None:
    """Apply the rule for all outputs: the place is free, or holds an empty file or one of this kind."""
    with writing(path):
        require_outside_workspaces(path)  # first, since reading a database drops SQLite's locks on it
        target = _replaceable(path)
        if target.exists() and target.stat().st_size and not kind.recognises(path):
            raise InputError(
                f"{path} exists and isn't {kind.name}, so it is left alone. Choose another name."
            )


def require_outside_workspaces(path: Path) -> None:
    """Refuse a place that a workspace keeps for its own files, even if nothing is there now."""
    for spelling in (os.path.abspath(path), os.path.realpath(path)):  # noqa: PTH100 (it leaves links alone)
        for place in (Path(spelling), *Path(spelling).parents):
            if _OWN_NAMES.fullmatch(place.name) and _is_workspace(Files(place.parent)):
                raise InputError(
                    f"{path} belongs to the workspace {place.parent}, so it is left alone. "
                    "Choose a place outside the workspace."
                )


def _is_workspace(files: Files) -> bool:
    in_use = files.database.exists() and files.open_lock.exists()
    return in_use or os.path.realpath(files.root) == os.path.realpath(Files.locate().root)


def check_writable(path: Path) -> None:
    """Before long work: refuse now what `atomic` would refuse after it. Nothing is made or changed."""
    with writing(path):
        target = _replaceable(path)
        if target.exists():
            target.open("r+b").close()
        check_room(target.parent)


def check_room(folder: Path) -> None:
    """Raise the OSError that a write in this folder would, even if the folder has yet to be made."""
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
        probe.write(b"x")  # an empty file fits on a full disk


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary file that becomes `path` once it is whole and on the disk.

    Only a regular file is replaced, and a link to one stays a link. The new file follows the umask, and is
    no more open than the old one. A failure to write is a FileError, and leaves the old file as it was.
    """
    with writing(path):
        target = _replaceable(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=PARTIAL) as folder:
            partial = Path(folder) / path.name
            mode = _new_mode(partial) & (target.stat().st_mode | 0o600 if target.exists() else 0o777)
            yield partial
            if stat.S_IMODE(partial.stat().st_mode) != mode:  # safetensors chooses 0600
                partial.chmod(mode)
            sync(partial)
            partial.replace(target)


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _replaceable(path: Path) -> Path:
    """The place that it leads to."""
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


def _new_mode(unused: Path) -> int:
    """Found by trying, since asking for the umask changes it for other threads."""
    unused.touch()
    mode = stat.S_IMODE(unused.stat().st_mode)
    unused.unlink()
    return mode
