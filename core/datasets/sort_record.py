"""The record that `predict --sort-into` keeps of the images that it put into a folder.

It is a hidden file of JSON lines. An image's line is on the disk before the image is, and holds hashes of its
content and name, so it outlasts interruptions, moves and renames. Each class folder has its own
lines again, under a name that no other sorting uses, so they go along when it is copied or merged.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fsl_tui.core.datasets.given_splits import part_named
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.datasets.walk import is_image, walk_with_folders
from fsl_tui.core.hashing import file_sha256, short_hash

RECORD = ".fsl-tui-sorted"
UNSURE, UNKNOWN = "_unsure", "_unknown"


class Placed(NamedTuple):
    """One line of the record: hashes of an image's content and name, and the folder that it was put into."""

    content: str
    name: str
    folder: str | None  # None if it was sorted before there was a record

    @classmethod
    def of(cls, file: Path, name: str, folder: str | None) -> "Placed":
        return cls(file_sha256(file), name_hash(name), folder)


@dataclass
class SortRecord:
    placed: dict[str, Placed] = field(default_factory=dict)  # by content. The latest line wins
    whole: bool = True  # whether an image that it lacks must be the user's own
    shared: bool = False  # whether the folder held the user's own images before the first sorting

    def has(self, file: Path) -> bool:
        with suppress(OSError):
            return file_sha256(file) in self.placed
        return False


def read_record(folder: Path) -> SortRecord | None:
    """Return None unless `predict` has sorted into the folder. Earlier releases left only their folders."""
    if not os.path.isfile(folder / RECORD):  # noqa: PTH113 (False, not an error, without permission)
        # People name a folder _unknown too.
        marks = [UNSURE] if part_named(folder.name) else [UNSURE, UNKNOWN]
        return SortRecord(whole=False) if any(os.path.isdir(folder / m) for m in marks) else None  # noqa: PTH112
    return _read(folder / RECORD)


def read_class_records(folder: Path) -> dict[str, Placed]:
    """Return what has been sorted into a class folder, wherever that lay then."""
    files = sorted(file for file in folder.glob(f"{RECORD}-*") if file.is_file())
    return {content: entry for file in files for content, entry in _read(file).placed.items()}


def _read(file: Path) -> SortRecord:
    record = SortRecord()
    try:
        lines = file.read_bytes().split(b"\n")
    except OSError:
        return SortRecord(whole=False)
    for line in filter(bytes.strip, lines):
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        match fields:
            case {"content": str(content), "name": str(name), "folder": str() | None as place}:
                record.placed[content] = Placed(content, name, place)
            case {"shared": True}:
                record.shared = True
            case _:
                record.whole = False
    record.whole &= bool(record.placed)
    return record


def add_to_record(folder: Path, placed: Iterable[Placed], shared: bool = False, name: str = RECORD) -> None:
    """Append in one write. Each line starts with its line break, so one that is cut off spoils no other."""
    lines = [*[{"shared": True}] * shared, *(entry._asdict() for entry in placed)]
    with (folder / name).open("ab") as file:
        file.write("".join(f"\n{json.dumps(line)}" for line in lines).encode())
        file.flush()
        os.fsync(file.fileno())


def unsorted_images(folder: Path, notify: Callable[[str], None] = lambda note: None) -> Iterator[Path]:
    """Yield the images below `folder`, without those that `predict` has sorted into a folder below it."""
    records: dict[str, SortRecord] = {}
    for name in walk_with_folders(folder):
        above = [record for start, record in records.items() if name.startswith(start)]
        if any(not record.shared for record in above):
            continue
        if name.endswith("/") and (record := read_record(folder / name)):
            records[name] = record
            notify(passed_over(str(folder / name), record))
        elif is_image(name) and not any(record.has(folder / name) for record in above):
            yield folder / name


def passed_over(folder: str, record: SortRecord) -> str:
    """Return the note on a sorted folder that isn't read."""
    did = "sorted" if record.placed else "seems to have sorted"
    return (
        f"Not read: the images that `predict` {did} into {as_text(folder)}. Give it as the path to use them."
    )


def name_hash(name: str) -> str:
    """Hash a file's name without its extension, which an editor may change along with the content."""
    return short_hash(as_text(Path(name).stem), 16)
