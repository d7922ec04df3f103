"""The files of a workspace. Data and weights are named by content or specification, never by users.

- `results.db`: the queue and the results. A file `results.db-host@...` names the machine that uses it.
- `datasets/HASH/`: images and labels as `.npy` arrays, with `info.json`. `larger.zip` has the second view.
- `parts/`: copies of users' code.
- `weights/HASH/`: copies of the published networks that came as folders or files.
- `checkpoints/KEY.safetensors`: trained weights. A lost one is trained again when it is needed.
- `arrays/KEY.safetensors`: clusters, and the features of published networks and of adapted episodes. These
  too are made again.
- `calibrations/`: the fits of `fsl-tui calibrate`, as JSON.
- `embeddings/`: the features of single images, for `fit`, `suggest`, `recommend` and published networks in
  studies. An image takes 48 kB for `fit` and 13 kB more for `suggest`, or 89 and 17 kB with `--quality best`.
  A study adds 2 to 4 kB. Near 3 GB the least recently used go, but never those of the running command. `gc`
  clears it, and it can be deleted at any time.
- `progress/`, `logs/`: the saved state of unfinished jobs, and a log for each job. A job saves every two
  seconds, or less often where saving would take over 1% of its time.

`gc` keeps images and unfinished writes for ten minutes, in case they are in use. A workspace is migrated when
a later release opens it. One from a later release is refused and left as it is.
"""

import errno
import os
import re
import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import platformdirs

from fsl_tui.core.errors import FileError, InputError
from fsl_tui.core.quantities import size

HOME_VARIABLE = "FSL_TUI_HOME"
# Jobs stop before the disk is quite full, so that the database can still be opened and written.
RESERVE_BYTES = 50_000_000
PARTIAL = ".partial-"  # begins the name of a file or folder that isn't complete yet
DAMAGED = "damaged-"  # begins the name of a folder in which a repair has kept a damaged database
_RESERVED_NAMES = re.compile(
    r"results\.db.*|.*\.lock|paused|(damaged|\.partial)-.*"
    r"|datasets|parts|weights|checkpoints|arrays|calibrations|embeddings|progress|logs|labelling",
    re.IGNORECASE,  # as the disks of macOS and Windows are
)


def _place(name: str) -> cached_property[Path]:
    return cached_property(lambda files: files.root / name)


@dataclass(frozen=True)
class Files:
    """The paths in one workspace. Making this object opens and creates nothing."""

    root: Path
    spare: Path | None = field(default=None, compare=False)  # takes built-in datasets if `root` is read-only
    full: bool = field(default=False, compare=False)  # there was no room to open the database for writing

    database = _place("results.db")
    datasets = _place("datasets")
    calibrations = _place("calibrations")
    parts = _place("parts")
    weights = _place("weights")
    embeddings = _place("embeddings")
    pause = _place("paused")  # no job runs while it exists
    open_lock = _place("open.lock")  # held for a moment, to open the database or to make a scratch folder
    supervisor_lock = _place("supervisor.lock")
    foreground_lock = _place("foreground.lock")  # of `fsl-tui worker`. A background supervisor yields to it
    supervisor_log = _place("logs/supervisor.log")

    @classmethod
    def locate(cls, workspace: str | Path | None = None) -> "Files":
        """Return the given workspace, else that of FSL_TUI_HOME, else the one in the user's data folder."""
        root = workspace or os.environ.get(HOME_VARIABLE) or platformdirs.user_data_path("fsl-tui")
        return cls(Path(os.path.expanduser(root)).absolute())  # noqa: PTH111 (Path's raises on an unknown ~user)

    def dataset(self, content: str) -> Path:
        """Return the folder of the images with this hash."""
        if self.spare and (in_spare := Files(self.spare).dataset(content)).exists():
            return in_spare
        return self.datasets / content

    def checkpoint(self, key: str) -> Path:
        return self.root / "checkpoints" / f"{key}.safetensors"

    def array(self, key: str) -> Path:
        """Return the file of a job's clusters or features."""
        return self.root / "arrays" / f"{key}.safetensors"

    def progress(self, key: str) -> Path:
        return self.root / "progress" / f"{key}.pt"

    def of_job(self, key: str) -> tuple[Path, ...]:
        """Return every file that a job may leave, except its log."""
        return self.checkpoint(key), self.array(key), self.progress(key)

    def log(self, job_id: int) -> Path:
        return self.root / "logs" / f"{job_id}.log"

    def is_read_only(self) -> bool:
        """Return whether the workspace exists and this user can't write to it."""
        # Opening the database to find out would drop the locks that SQLite holds on it in this process.
        effective = os.access in os.supports_effective_ids
        return os.access(self.database, os.F_OK) and not all(
            os.access(path, os.W_OK, effective_ids=effective) for path in (self.root, self.database)
        )

    def require_writable(self) -> None:
        if self.full or self.is_read_only():
            raise self.refusal()

    def refusal(self) -> InputError:
        """Return the error for a write to a workspace that is full or read-only."""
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
        """Return a message if the disk has too little room for jobs."""
        if (free := shutil.disk_usage(self.root).free) >= RESERVE_BYTES:
            return None
        return (
            f"The disk of {self.root} is full: {size(free)} are free, and jobs need {size(RESERVE_BYTES)}. "
            "No finished work is lost, and the queue goes on once there is room."
        )


def require_outside_workspaces(path: Path) -> None:
    """Refuse a path that a workspace reserves for its files, even if nothing is there now."""
    for spelling in (os.path.abspath(path), os.path.realpath(path)):  # noqa: PTH100 (it leaves links alone)
        for place in (Path(spelling), *Path(spelling).parents):
            if _RESERVED_NAMES.fullmatch(place.name) and _is_workspace(Files(place.parent)):
                raise InputError(
                    f"{path} belongs to the workspace {place.parent}, so it is left alone. "
                    "Choose a place outside the workspace."
                )


def _is_workspace(files: Files) -> bool:
    in_use = files.database.exists() and files.open_lock.exists()
    return in_use or os.path.realpath(files.root) == os.path.realpath(Files.locate().root)
