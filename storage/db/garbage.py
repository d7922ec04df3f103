"""Find the files of a workspace that nothing refers to. Only names of the forms that we make count."""

import re
import shutil
import time
from dataclasses import dataclass, replace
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

    def remove(self) -> None:
        if self.path.is_dir() and not self.path.is_symlink():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)


class _CachedFeatures(Garbage):
    def remove(self) -> None:
        FeatureCache(self.path).clear()


def cached(files: Files) -> list[Garbage]:
    """Find the cache of features. It needs no transaction, and a running command doesn't depend on it."""
    size = FeatureCache(files.embeddings).size()
    what = "cached features of images, which are computed again when needed"
    return [_CachedFeatures(files.embeddings, size, what)] if size else []


def find(session: Session, files: Files) -> list[Garbage]:
    """Return the files that no dataset or job refers to.

    Call this and remove them in one write transaction, so that nothing comes to refer to them in between.
    """
    contents = set(session.exec(select(DatasetRow.content)))
    keys, unfinished = set(), set()
    for key, state, spec in session.exec(select(Job.key, Job.state, Job.spec)):
        keys.add(key)
        contents.update(_HASH.findall(spec))
        if state != State.DONE:
            unfinished.add(key)

    candidates = [_measure(path, "an import that was cut off") for path in abandoned_scratch(files)]
    for folder, what in (
        (files.datasets, "images of no dataset and no job"),
        (files.parts, "a part of no job"),
        (files.weights, "weights of no job"),
    ):
        for path in sorted(folder.glob("*")):
            if _HASH.fullmatch(path.name) and path.name not in contents:
                candidates.append(_measure(path, what, may_be_in_use=True))
    for path in sorted(files.weights.glob(f"*/{PARTIAL}*")):
        candidates.append(_measure(path, "a write that was cut off", may_be_in_use=True))
    for path_of_key, wanted, what in (
        (files.checkpoint, keys, "a checkpoint of no job"),
        (files.array, keys, "clusters or features of no job"),
        (files.progress, unfinished, "progress of no unfinished job"),
    ):
        for path in sorted(path_of_key("").parent.glob("*")):
            if path.name.startswith(PARTIAL):
                candidates.append(_measure(path, "a write that was cut off", may_be_in_use=True))
            elif _HASH.fullmatch(path.stem) and path == path_of_key(path.stem) and path.stem not in wanted:
                candidates.append(_measure(path, what))
    repairs = sorted(files.root.glob(f"{DAMAGED}*"))
    return [_mark_if_held(garbage, repairs) for garbage in candidates if garbage]


def _mark_if_held(garbage: Garbage, repairs: list[Path]) -> Garbage:
    """Keep complete files while a damaged database is kept, since its lost rows may have used them."""
    if repairs and not garbage.path.name.startswith(PARTIAL):
        return replace(garbage, held_by=repairs[-1])
    return garbage


def _measure(path: Path, what: str, may_be_in_use: bool = False) -> Garbage | None:
    try:
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        return Garbage(path, size, what, may_be_in_use and time.time() - path.stat().st_mtime < GRACE_SECONDS)
    except FileNotFoundError:  # a write that has just ended
        return None


def collect(files: Files, database: Database, dry_run: bool) -> list[Garbage]:
    """Remove and return the unused files and the cache of features. Those `too_new` or held are kept."""
    with database.write() as session:
        unused = find(session, files)
        for item in unused:
            if not (dry_run or item.too_new or item.held_by):
                item.remove()
    features = cached(files)  # outside the transaction, since it may take seconds
    if not dry_run:
        for item in features:
            item.remove()
    return unused + features
