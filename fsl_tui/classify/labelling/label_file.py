"""The table in which a folder's labels are kept. It is on the disk before a label counts as given.

Spreadsheets and other dashboards may write it too. Its lock and its history are hidden files beside it, so
that dashboards of different workspaces share them.
"""

import csv
import io
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fsl_tui.core.datasets.items import Origin, as_text
from fsl_tui.core.datasets.label_history import Changes, History, Rows, changed, difference
from fsl_tui.core.datasets.readers.label_tables.reader import CSV_SUFFIXES, read_one_table
from fsl_tui.core.datasets.readers.label_tables.table import label_in, several_labels
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.datasets.readers.sorted_folders import set_sorted_aside
from fsl_tui.core.datasets.readers.tree import FileTree
from fsl_tui.core.errors import InputError, require_regular, writing
from fsl_tui.core.quantities import count as counted
from fsl_tui.core.text import decode, find_separator
from fsl_tui.storage.files import atomic, check_writable
from fsl_tui.tables.escaping import spreadsheet_cell

USUAL_NAME = "labels.csv"
_HEADINGS = ("image", "label")
_MARK = "\ufeff"  # without it, Excel garbles accents
_MOST_BYTES = 2**28
_LOCK_SECONDS = 5


@dataclass(frozen=True)
class _Sheet:
    """A table with a column of images and one of labels, in the form that it was saved in."""

    rows: Sequence[Sequence[str]] = ()
    headings: Sequence[str] = _HEADINGS
    separator: str = ","
    ending: str = "\n"
    mark: str = ""

    @classmethod
    def of(cls, content: bytes) -> "_Sheet | None":
        """Parse a table. Return None if writing it again would lose anything."""
        try:
            text = decode(content, USUAL_NAME)
            separator = find_separator(text, lambda cell: cell.lower() in _HEADINGS, ",;\t") or ","
            lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True)
            headings, *rows = [cells for cells in lines if any(cells)] or [[]]
        except (InputError, csv.Error):
            return None
        lowered, width = [heading.lower() for heading in headings], len(headings)
        if any(lowered.count(name) != 1 for name in _HEADINGS) or any(len(row) > width for row in rows):
            return None
        rows = [row + [""] * (width - len(row)) for row in rows]
        ending, mark = "\r\n" if "\r\n" in text else "\n", _MARK * content.startswith(_MARK.encode())
        sheet = cls(rows, headings, separator, ending, mark)
        named = sum(bool(row[sheet.columns[0]]) for row in rows)
        is_utf8 = b"\0" not in content  # UTF-16 would be written back in another encoding
        return sheet if is_utf8 and len(sheet.cells) == named else None

    @cached_property
    def columns(self) -> list[int]:
        """The places of the images and of the labels."""
        return [[cell.lower() for cell in self.headings].index(heading) for heading in _HEADINGS]

    @cached_property
    def cells(self) -> dict[str, str]:
        """The label's cell, by the image's."""
        images, labels = self.columns
        return {row[images]: row[labels] for row in self.rows if row[images]}

    def with_cells(self, cells: Changes) -> "_Sheet":
        """Return the table with these labels. None removes a row, unless the user added something to it."""
        (images, labels), blank = self.columns, [""] * len(self.headings)
        new = ([*blank[:images], image, *blank[images + 1 :]] for image in cells if image not in self.cells)
        rows = []
        for row in (*self.rows, *new):
            label = cells.get(row[images], row[labels])
            edited = [*row[:labels], label or "", *row[labels + 1 :]]
            if label is not None or sum(map(bool, edited)) > 1:
                rows.append(edited)
        return replace(self, rows=rows)

    def content(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, lineterminator=self.ending)
        writer.writerows([self.headings, *self.rows])
        return ((self.mark if text.getvalue().isascii() else _MARK) + text.getvalue()).encode()


class LabelFile:
    """A folder's label table. `labels` goes by image name, the oldest label first."""

    def __init__(self, folder: Path, path: Path) -> None:
        if path.suffix.lower() not in CSV_SUFFIXES:
            raise InputError(f"The labels go into a table, so {path} must end in .csv.")
        self.folder, self.path = folder, path
        self.labels: dict[str, str] = {}
        self.notes: list[str] = []  # for the caller to show and clear
        self._sheet: _Sheet | None = _Sheet(separator="\t" if path.suffix.lower() == ".tsv" else ",")
        self._saved: Rows = {}  # of the table as it was last on the disk
        self._missed: Changes = {}  # what that lacks of the tab's work
        self._guesses = 0
        self._history = History()
        self._contents = self._glimpsed = b"", b""  # of the table and its history
        self._read()

    @classmethod
    def opened(cls, folder: Path, wanted: Path, spare: Path) -> "LabelFile":
        """Open the table. One that can't be added to stays as it is, and its labels go on in another.

        That one lies beside it, or else in the folder `spare`.
        """
        first = cls(folder, wanted)
        if not (why := first._why_closed()):
            if first._missed:
                first.change({})
            return first
        # Beside guesses, `fit` would read both tables as one of the user's own.
        if first._guesses or not _can_write(wanted.with_stem(f"{wanted.stem}-2")):
            check_writable(wanted := spare / wanted.name)
        paths = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
        other = next(table for path in paths if not (table := cls(folder, path))._why_closed())
        carried = {
            name: label
            for name, label in first.labels.items()
            if not other.labels or (name in first._missed and name not in other._history.given())
        }
        if carried or other._missed:
            other.change(carried)
        other.notes += [*first.notes, f"{first.path} {why}, so the labels go to {other.path}."]
        return other

    def change(self, labels: Changes, seen: Changes | None = None) -> dict[str, str | None]:
        """Write the labels, and return the former ones of the images that changed. None takes one away.

        What others have saved meanwhile is kept. So is a label that is no longer as it was `seen`.
        """
        for label in filter(None, set(labels.values())):
            if (read := label_in(str(spreadsheet_cell(label)))) != label:
                raise InputError(f"In a table, {label} stands for {read or 'no label'}. Choose another name.")
        with self._locked():
            self._read()
            changes = {
                name: label
                for name, label in labels.items()
                if label != self.labels.get(name) and (seen is None or seen[name] == self.labels.get(name))
            }
            _require_single(set(self.labels.values()), set(changed(self.labels, changes).values()))
            former = {name: self.labels.get(name) for name in changes}
            self._write(changes)
        return former

    def refresh(self, at_once: bool = False) -> None:
        """Take in what others have saved. It may be half written, so two calls must find it the same."""
        contents = _content(self.path), _content(self._beside("history"))
        is_steady, self._glimpsed = contents == self._glimpsed, contents
        if contents[0] and (contents != self._contents or self._missed) and (is_steady or at_once):
            self.change({})

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = FileLock(self._beside("lock"), mode=0o666)  # the others may be other users
        with writing(self.path), suppress(Timeout):
            lock.acquire(timeout=_LOCK_SECONDS)
        if not lock.is_locked:
            raise InputError(f"Another dashboard is writing {self.path}. Try again.")
        try:
            yield
        finally:
            lock.release()

    def _write(self, changes: Changes) -> None:
        if self._sheet is None or self._guesses:
            raise InputError(
                f"{self.path} is no longer a table of your labels with the headings image and label. "
                "No label is lost. Press Ctrl-O and open the folder again."
            )
        edits = {**self._missed, **changes}
        cells = {self._cell(name): label and str(spreadsheet_cell(label)) for name, label in edits.items()}
        sheet, content = self._sheet.with_cells(cells), self._contents[0]
        if edits or (sheet.rows and not content):  # one that was deleted while it was open is written again
            content = sheet.content()
            with atomic(self.path) as partial:
                partial.write_bytes(content)
        self._note_merge()
        rows = self._rows_of(sheet)
        history = self._history.then(self._saved, is_ours=False).then(rows, is_ours=True)
        self._contents = content, self._contents[1]
        if history is not self._history:
            self._keep(history)
        self._sheet, self._saved, self._missed = sheet, rows, {}
        self.labels = changed(self.labels, changes)

    def _keep(self, history: History) -> None:
        """Write the history. The label is in the table already, so a failure doesn't take it back."""
        self._history, path, content = history, self._beside("history"), history.content()
        with suppress(InputError, OSError):
            with atomic(path) as partial:
                partial.write_bytes(content)
            self._contents = self._contents[0], content
            shutil.copymode(self.path, path)

    def _note_merge(self) -> None:
        table, kept = self.path.name, self._saved.keys() | self._missed.keys()
        if self._missed:
            self.notes.append(
                f"{table} was saved without your latest work. Restored {_some(self._missed, 'change')}. "
                "To remove a label in a spreadsheet, empty its cell."
            )
        if removed := [name for name, label in self._history.rows.items() if label and name not in kept]:
            self.notes.append(f"Another program removed {_some(removed, 'label')} from {table}.")

    def _why_closed(self) -> str | None:
        if self._guesses:
            return f"holds {counted(self._guesses, 'label')} that a model guessed, and is left as it is"
        if self._sheet is None or (len(self._sheet.headings) > 2 and not self._history.versions):
            return "isn't a plain UTF-8 table headed image and label, and is left as it is"
        return None if _can_write(self.path) else "can't be written"

    def _read(self) -> None:
        contents = table, kept = _content(self.path), _content(self._beside("history"))
        if contents == self._contents:
            return
        history = self._history if kept == self._contents[1] else History.of(kept)
        # A table that was deleted before it was opened starts afresh. One that goes later is written again.
        if table.strip() or (not any(self._contents) and self.path.exists()):
            sheet, self._guesses = _Sheet.of(table) if table.strip() else self._sheet, 0
            labels = self._as_fit_reads(history) if sheet is None or any(sheet.cells.values()) else {}
            if sheet and any(not sheet.cells.get(self._cell(name)) for name in labels):
                sheet = None  # it spells the names in its own way, so a correction would make a second row
            self._sheet, self._saved = sheet, self._rows_of(sheet) if sheet else labels
            self._missed, self.labels = history.missed_by(self._saved), labels
        elif any(self._contents) and history.versions and history is not self._history:
            self._missed = difference(self._saved, history.rows)
        self.labels = {name: label for name, label in changed(self.labels, self._missed).items() if label}
        self._contents, self._history = contents, history

    def _rows_of(self, sheet: _Sheet) -> dict[str, str]:
        start = "./" if self.path.parent == self.folder else f"{as_text(self.folder.as_posix())}/"
        return {image.removeprefix(start): label_in(label) for image, label in sheet.cells.items()}

    @cached_property
    def _tree(self) -> FileTree:
        tree = FileTree(self.folder, ReadOptions(allow_outside=self.path.parent != self.folder))
        set_sorted_aside(tree)
        return tree

    def _as_fit_reads(self, history: History) -> dict[str, str]:
        """Return the user's own labels in the table, and count the guesses."""
        tree = self._tree
        try:
            items, labelled_rows = read_one_table(
                tree, str(self.path) if tree.options.allow_outside else self.path.name
            )
        except InputError as error:
            raise InputError(f"Can't read the labels: {error} Or name another file for them.") from None
        ours, given = history.given(), defaultdict[str, set[str]](set)
        independent = [item for item in items if item.origin is Origin.INDEPENDENT or item.name in ours]
        self._guesses = len(items) - len(independent)
        for item in independent:
            given[item.name].add(item.label or "")
        if (absent := labelled_rows - len(items)) and not self._contents[0]:
            self.notes.append(f"{self.path.name} names {counted(absent, 'image')} that the folder lacks.")
        if twice := [name for name, labels in given.items() if len(labels) > 1]:
            self.notes.append(f"{counted(len(twice), 'image')} with two labels got none, such as {twice[0]}.")
        return {name: labels.pop() for name, labels in given.items() if len(labels) == 1}

    def _cell(self, name: str) -> str:
        if self.path.parent != self.folder:
            return f"{as_text(self.folder.as_posix())}/{name}"
        return name if name[0].isalnum() or name[0] == "_" else f"./{name}"  # or =1.png would be a formula

    def _beside(self, kind: str) -> Path:
        table = Path(os.path.realpath(self.path))
        return table.with_name(f".{table.name}.{kind}")


def _require_single(before: set[str], after: set[str]) -> None:
    """Refuse a new class if `fit` would then take one for several, as black/white beside black and white."""
    if after - before and (several := several_labels(after).keys() - several_labels(before).keys()):
        raise InputError(f"In a table, {min(several)} would stand for several labels. Choose another name.")


def _content(path: Path) -> bytes:
    """Return a file's bytes, or none if it is missing."""
    try:
        size = path.stat().st_size
        require_regular(path)
        if size > _MOST_BYTES:
            raise InputError(f"{path} is too large for a table of labels. Name another file.")
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _some(names: Collection[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({next(iter(names))}{' and others' * (len(names) > 1)})"


def can_name(image: str) -> bool:
    """Return whether a table's row can name this image. The reader takes a backslash for a slash."""
    return "\\" not in image and spreadsheet_cell(f"./{image}") == f"./{image}" and "\n" not in image


def _can_write(path: Path) -> bool:
    try:
        check_writable(path)
    except InputError:
        return False
    return True
