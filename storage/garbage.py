"""The files of a workspace that nothing refers to. Only names of the forms that we make are considered."""

import re
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sqlmodel import Session, select

from fsl_tui.storage import datasets
from fsl_tui.storage.feature_cache import FeatureCache
from fsl_tui.storage.files import PARTIAL, Files
from fsl_tui.storage.tables import DatasetRow, Job, State

# A file that is being written, or images that a command is about to queue jobs on, have no referrer yet.
GRACE_SECONDS = 600
DAMAGED = "damaged-"  # begins the name of a folder in which a repair has kept a database
_HASH = re.compile(r"\b[0-9a-f]{32}\b")


@dataclass(frozen=True)
class Garbage:
    path: Path
    size: int
    what: str
    too_new: bool = False  # to be sure that it isn't in use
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
    """Find the classifier's cache. It needs no transaction, and a running command doesn't depend on it."""
    size = FeatureCache(files.embeddings).size()
    what = "cached features of images, which are computed again when needed"
    return [_CachedFeatures(files.embeddings, size, what)] if size else []


def find(session: Session, files: Files) -> list[Garbage]:
    """Call it, and remove what it finds, in one write transaction: then nothing gains a referrer between."""
    contents = set(session.exec(select(DatasetRow.content)))
    keys, unfinished = set(), set()
    for key, state, spec in session.exec(select(Job.key, Job.state, Job.spec)):
        keys.add(key)
        contents.update(_HASH.findall(spec))
        if state != State.DONE:
            unfinished.add(key)

    found = [_garbage(path, "an import that was cut off") for path in datasets.abandoned(files)]
    for path in sorted(files.datasets.glob("*")):
        if _HASH.fullmatch(path.name) and path.name not in contents:
            found.append(_garbage(path, "images of no dataset and no job", may_be_in_use=True))
    for folder, what in ((files.parts, "a part of no job"), (files.weights, "weights of no job")):
        for path in sorted(folder.glob("*")):
            if _HASH.fullmatch(path.name) and path.name not in contents:
                found.append(_garbage(path, what, may_be_in_use=True))
    for path in sorted(files.weights.glob(f"*/{PARTIAL}*")):
        found.append(_garbage(path, "a write that was cut off", may_be_in_use=True))
    for place, wanted, what in (
        (files.checkpoint, keys, "a checkpoint of no job"),
        (files.array, keys, "clusters or features of no job"),
        (files.progress, unfinished, "progress of no unfinished job"),
    ):
        for path in sorted(place("").parent.glob("*")):
            if path.name.startswith(PARTIAL):
                found.append(_garbage(path, "a write that was cut off", may_be_in_use=True))
            elif _HASH.fullmatch(path.stem) and path == place(path.stem) and path.stem not in wanted:
                found.append(_garbage(path, what))
    repairs = sorted(files.root.glob(f"{DAMAGED}*"))
    return [_held(garbage, repairs) for garbage in found if garbage]


def _held(garbage: Garbage, repairs: list[Path]) -> Garbage:
    if repairs and not garbage.path.name.startswith(PARTIAL):
        return replace(garbage, held_by=repairs[-1])
    return garbage


def _garbage(path: Path, what: str, may_be_in_use: bool = False) -> Garbage | None:
    try:
        size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
        return Garbage(path, size, what, may_be_in_use and time.time() - path.stat().st_mtime < GRACE_SECONDS)
    except FileNotFoundError:  # a write that has just ended
        return None
