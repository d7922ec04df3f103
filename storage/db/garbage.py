"""Find the files of a workspace that nothing refers to. Only names of the forms that we make count."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session, select

from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.tables import DatasetRow, Job, State
from fsl_tui.storage.files import abandoned_scratch
from fsl_tui.storage.workspace import DAMAGED, PARTIAL, Files

# A file that is being written, or images that a command is about to queue jobs on, aren't referred to yet.
GRACE_SECONDS = 600
_HASH = re.compile(r"\b[0-9a-f]{32}\b")


@dataclass(frozen=True)
class Garbage:
    path: Path
    size: int
    what: str
    too_new: bool = False  # it may still be in use
    held_by: Path | None = None  # a damaged database, which may have referred to it


def collect(files: Files, database: Database, dry_run: bool) -> list[Garbage]:
    """Remove and return the unused files and the cache of features. Those `too_new` or held are kept."""
    found = []
    with database.write() as session:  # so that nothing comes to refer to a file before it is removed
        # The lost rows of a damaged database may have used any complete file.
        damaged = max(files.root.glob(f"{DAMAGED}*"), default=None)
        for path, what, may_be_in_use in _unused(session, files):
            with suppress(FileNotFoundError):  # a write that has just ended
                size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
                too_new = may_be_in_use and time.time() - path.stat().st_mtime < GRACE_SECONDS
                held_by = None if path.name.startswith(PARTIAL) else damaged
                found.append(Garbage(path, size, what, too_new, held_by))
                if dry_run or too_new or held_by:
                    continue
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink()
    cache = FeatureCache(files.embeddings)  # outside the transaction, since it may take seconds
    if size := cache.size():
        what = "cached features of images, which are computed again when needed"
        found.append(Garbage(files.embeddings, size, what))
        if not dry_run:
            cache.clear()
    return found


def _unused(session: Session, files: Files) -> Iterator[tuple[Path, str, bool]]:
    """Yield each path that no dataset or job refers to, what it is, and whether a command may be using it."""
    contents = set(session.exec(select(DatasetRow.content)))
    keys, unfinished = set(), set()
    for key, state, spec in session.exec(select(Job.key, Job.state, Job.spec)):
        keys.add(key)
        contents.update(_HASH.findall(spec))
        if state != State.DONE:
            unfinished.add(key)

    for path in abandoned_scratch(files):
        yield path, "an import that was cut off", False
    for folder, what in (
        (files.datasets, "images of no dataset and no job"),
        (files.parts, "a part of no job"),
        (files.weights, "weights of no job"),
    ):
        for path in sorted(folder.glob("*")):
            if _HASH.fullmatch(path.name) and path.name not in contents:
                yield path, what, True
    for path in sorted(files.weights.glob(f"*/{PARTIAL}*")):
        yield path, "a write that was cut off", True
    for path_of_key, wanted, what in (
        (files.checkpoint, keys, "a checkpoint of no job"),
        (files.array, keys, "clusters or features of no job"),
        (files.progress, unfinished, "progress of no unfinished job"),
    ):
        for path in sorted(path_of_key("").parent.glob("*")):
            if path.name.startswith(PARTIAL):
                yield path, "a write that was cut off", True
            elif _HASH.fullmatch(path.stem) and path == path_of_key(path.stem) and path.stem not in wanted:
                yield path, what, False
