"""Copy or link images into one folder per label. Nothing is moved, overwritten or written anywhere else."""

import filecmp
import itertools
import os
import shutil
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fsl_tui.classify.labels import Label, folder_names, shortened
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.datasets.sort_record import (
    RECORD,
    UNKNOWN,
    UNSURE,
    Placed,
    add_to_record,
    read_record,
    unsorted_images,
)
from fsl_tui.core.datasets.walk import check_depth, image_files, is_ignored
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify, indented_list, unheard
from fsl_tui.core.hashing import file_sha256
from fsl_tui.core.quantities import count
from fsl_tui.storage.workspace import require_outside_workspaces

_PARTIAL = ".sorting-*.partial"  # hidden, and without an image's extension
_ABANDONED_AFTER = 600  # seconds. A younger file may be that of a run beside this one
_MOST_NAMED = 10
_NAME_BYTES = 255


class Sorter:
    """Sorts images into the folder `into`, for `predict --sort-into`.

    An image that the folder held before, in any subfolder and under any name, isn't added again. So a second
    run doesn't undo what the user has moved by hand.
    """

    def __init__(self, into: Path, classes: Sequence[Label], link: bool = False) -> None:
        self._shown, self._link = as_text(str(into)), link
        self._into, self._names = Path(os.path.realpath(into)), folder_names(classes)
        check_depth(into.as_posix())
        if os.path.lexists(into) and not into.is_dir():
            raise InputError(f"{self._shown} isn't a folder, so images can't be sorted into it.")
        for name in (*self._names.values(), UNSURE, UNKNOWN):
            require_outside_workspaces(into / name)
            self._checked_folder(name)
        if (record := self._into / RECORD).is_symlink() or (record.exists() and not record.is_file()):
            raise InputError(f"{RECORD} in {self._shown} isn't a plain file. Remove it, or sort elsewhere.")
        self._class_record = f"{RECORD}-{uuid.uuid4().hex[:8]}"
        self._earlier = _ContentIndex(self._into)
        self._added, self._present = Counter[str](), 0
        self._elsewhere: list[str] = []

    def images_in(self, folder: Path, notify: Notify = unheard) -> Iterator[Path]:
        """Yield the `unsorted_images`, without those in `into` if it lies below `folder`."""
        if (real := folder.resolve()) == self._into:
            raise InputError(
                f"{self._shown} is the folder being read, so sorted and unsorted images would mix. "
                f"Sort into another, such as {folder / 'sorted'}."
            )
        is_inside = real.is_relative_to(self._into)
        return (
            file for file in unsorted_images(folder, notify) if is_inside or self._subfolder_of(file) is None
        )

    def place(self, file: Path, label: Label, verdict: str = "sure") -> Path:
        """Put an image into its folder, and return where it lies. `verdict` is sure, unsure or unknown."""
        name = self._names[label] if verdict == "sure" else {"unsure": UNSURE, "unknown": UNKNOWN}[verdict]
        try:
            return self._find_earlier_copy(file, name) or self._add(file, name)
        except OSError as error:
            how = "link" if self._link else "copy"
            raise InputError(
                f"Can't {how} {as_text(str(file))} into {self._shown}: {error.strerror}. Fix that and run "
                "the same command again: it continues where this one stopped."
            ) from None

    def summary(self) -> Iterator[str]:
        """Yield lines that say what was done. They hold the user's text, unescaped."""
        done = f"{'Linked' if self._link else 'Copied'} {count(self._added.total(), 'image')}"
        apart = [f"{self._added[name]:,} in {name}" for name in (UNSURE, UNKNOWN) if self._added[name]]
        present = f" It already held {self._present:,}." if self._present else ""
        yield f"{done} into {self._shown}{', with ' if apart else ''}{' and '.join(apart)}.{present}"
        for label, name in self._names.items():
            if name != str(label) and self._added[name]:
                yield f"The folder of {label} is {name}."
        if self._elsewhere:
            yield f"Already in another folder, and left there: {count(len(self._elsewhere), 'image')}."
            yield from indented_list(self._elsewhere, _MOST_NAMED)
            yield "To sort them again, delete them there or sort into a new folder."

    def _find_earlier_copy(self, file: Path, name: str) -> Path | None:
        """Return a copy of the file that `into` already held, if any. One in the subfolder `name` is best."""
        copies = {self._subfolder_of(copy): copy for copy in self._earlier.copies_of(file)}
        if name in copies:
            self._present += 1
            return copies[name]
        if (source := self._subfolder_of(file)) not in self._names.values():
            copies.pop(source, None)  # such as sorted/inbox, which is being sorted now
        if copy := next(iter(copies.values()), None):
            self._elsewhere.append(f"{as_text(str(copy.relative_to(self._into)))} (now {name})")
        return copy

    def _add(self, file: Path, name: str) -> Path:
        folder = self._checked_folder(name)
        self._start_record()
        folder.mkdir(exist_ok=True)
        for target in (folder / file_name for file_name in _candidate_names(file)):
            with suppress(FileExistsError):
                if not os.path.lexists(target):
                    add_to_record(self._into, placed := [Placed.of(file, target.name, name)])
                    add_to_record(folder, placed, name=self._class_record)
                    if self._link:
                        target.symlink_to(file.resolve())
                    else:
                        _copy(file, target)
                    self._added[name] += 1
                    return target
            if target.is_file() and filecmp.cmp(file, target, shallow=False):
                self._present += 1
                return target
        raise AssertionError("the names never run out")

    def _start_record(self) -> None:
        """Begin the record, which says whether images already here are the user's or were sorted before."""
        self._into.mkdir(parents=True, exist_ok=True)
        if (self._into / RECORD).exists():
            return
        earlier = (file for file in image_files(self._into) if file.is_file())
        if read_record(self._into):
            add_to_record(self._into, [Placed.of(file, file.name, None) for file in earlier])
        else:
            add_to_record(self._into, [], shared=any(earlier))

    def _checked_folder(self, name: str) -> Path:
        folder = self._into / name
        is_link = Path(os.path.realpath(folder)).parent != self._into or folder.is_symlink()  # or a junction
        if is_link or (folder.exists() and not folder.is_dir()):
            kind = "a link, which may lead out of the folder" if is_link else "a file, not a folder"
            raise InputError(f"{name} in {self._shown} is {kind}. Rename it, or sort into another folder.")
        return folder

    def _subfolder_of(self, file: Path) -> str | None:
        """Return the subfolder of `into` that holds the file: "" for `into` itself, and None outside it."""
        if not (parent := file.parent.resolve()).is_relative_to(self._into):
            return None
        return next(iter(parent.relative_to(self._into).parts), "")


class _ContentIndex:
    """Finds files by content in the subfolders of `root`. Each is read only when its size is asked for."""

    def __init__(self, root: Path) -> None:
        self._unread: dict[int, list[Path]] = {}
        self._read = defaultdict[str, list[Path]](list)
        for parent, folders, names in os.walk(root):
            check_depth(Path(parent).relative_to(root.parent).as_posix())
            folders[:] = sorted(name for name in folders if not is_ignored(name))
            for path in (Path(parent, name) for name in sorted(names) if Path(parent) != root):
                with suppress(OSError):  # such as a link that leads nowhere
                    self._index(path)

    def copies_of(self, file: Path) -> list[Path]:
        if (unread := self._unread.get(file.stat().st_size)) is None:
            return []
        while unread:
            with suppress(OSError):
                path = unread.pop()
                self._read[file_sha256(path)].append(path)
        return self._read.get(file_sha256(file), [])

    def _index(self, path: Path) -> None:
        """Note a file's size. A partial copy that a killed run left behind is deleted instead."""
        if path.match(_PARTIAL):
            if time.time() - path.lstat().st_ctime > _ABANDONED_AFTER:
                path.unlink()
        elif path.is_file():
            self._unread.setdefault(path.stat().st_size, []).append(path)


def _candidate_names(file: Path) -> Iterator[str]:
    """Yield the file's name, and then names with its hash, so that a thousand namesakes need no search."""
    yield file.name
    mark = file_sha256(file)[:8]
    for number in itertools.count(1):
        ending = f"~{mark}{f'-{number}' if number > 1 else ''}{shortened(file.suffix, 16)}"
        yield shortened(file.stem, _NAME_BYTES - len(os.fsencode(ending))) + ending


def _copy(file: Path, target: Path) -> None:
    """Copy a file, and name it once it is whole. Unlike renaming, linking never replaces another file."""
    partial = target.with_name(_PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        with file.open("rb") as source, partial.open("xb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        with suppress(OSError):  # some network drives keep no times
            os.utime(partial, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
        try:
            os.link(partial, target)
        except OSError:  # memory cards have no hard links
            if os.path.lexists(target):
                raise FileExistsError from None
            partial.rename(target)
    finally:
        partial.unlink(missing_ok=True)
