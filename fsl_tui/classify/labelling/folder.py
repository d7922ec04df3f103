"""A folder that is being labelled: its images, labels and classes, what can be undone, and its settings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase, digits

from PIL import Image
from pydantic import BaseModel, TypeAdapter

from fsl_tui.classify.labelling.label_file import USUAL_NAME, LabelFile, can_name
from fsl_tui.classify.labelling.messages import Candidate, Mode, NetworkChoice
from fsl_tui.core.datasets.items import Item, Layout, find_scale
from fsl_tui.core.datasets.label_history import Changes
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.datasets.readers.tree import KEEP_ALL
from fsl_tui.core.errors import InputError, OutOfMemory
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.quantities import count
from fsl_tui.storage.files import atomic
from fsl_tui.storage.workspace import Files

_MOST_RECENT = 50


class FolderSettings(BaseModel):
    """What a folder's label table doesn't hold. The workspace keeps this for the folders labelled last."""

    folder: Path
    labels: Path | None = None  # None for the usual place
    networks: NetworkChoice = NetworkChoice.USUAL
    keys: dict[str, str] = {}  # by class
    model: Path | None = None


_RECENT = TypeAdapter(list[FolderSettings])


def _home(files: Files) -> Path:
    """Return the folder of the list. It also takes the label tables of folders that can't be written."""
    return files.root / "labelling"


def recent_folders(files: Files) -> list[FolderSettings]:
    """Return the recent folders, the latest first."""
    with suppress(OSError, ValueError):
        return _RECENT.validate_json((_home(files) / "recent.json").read_bytes())
    return []


def _remember(files: Files, settings: FolderSettings) -> None:
    """Put the folder first in the list. The labels are safe without this, so a failure is ignored."""
    others = [other for other in recent_folders(files) if other.folder != settings.folder]
    with suppress(OSError, ValueError), atomic(_home(files) / "recent.json") as partial:
        partial.write_bytes(_RECENT.dump_json([settings, *others][:_MOST_RECENT]))


_PICTURE_SIDE = 1024
_LETTERS = ascii_lowercase.replace("q", "")  # q quits


def key_for(name: str, taken: Mapping[str, str]) -> str:
    """Return a key for a class, from its name if possible, or "" if the other classes have `taken` all.

    Digits lead to the tabs, so only a class that is named by one gets it. Capitals come last, so that
    Caps Lock can't give a wrong label while there are few classes.
    """
    plain = re.sub(r"[^a-z ]", "", unicodedata.normalize("NFKD", name).lower().replace("_", " "))
    letters = [word[0] for word in plain.split()] + list(plain.replace(" ", ""))
    small = [key for key in letters if key in _LETTERS]
    wanted = [*[name] * (name in list(digits)), *small, *_LETTERS, *map(str.upper, letters), *ascii_uppercase]
    return next((key for key in wanted if key not in taken.values()), "")


@dataclass(frozen=True)
class UndoStep:
    """A change that can be undone, with the view, the labels and the keys as they were before it."""

    words: str
    mode: Mode
    candidate: Candidate | None
    labels: Changes
    keys: Mapping[str, str]
    given: Changes


class LabelledFolder:
    """Every change is written to the label table at once. Opening a large folder takes a while."""

    def __init__(self, files: Files, settings: FolderSettings) -> None:
        self._files, folder = files, settings.folder
        images, notes = _images(settings)
        self.items = [item for item in images if can_name(item.name)]
        if not self.items:
            raise InputError(
                f"The names of the images in {folder} can't be stored in a label table, such as "
                f"{images[0].name}."
            )
        self.scale, _ = find_scale(self.items)  # or 12-bit images would look black
        spare = _home(files) / short_hash(bytes(folder), 12)
        self.file = LabelFile.opened(folder, settings.labels or folder / USUAL_NAME, spare)
        self.notes = self.file.notes  # for the caller to show and clear
        self.notes[:0] = notes
        if odd := [item.name for item in images if not can_name(item.name)]:
            self.notes.append(
                f"Left out {count(len(odd), 'image')} whose names can't be stored in a label table, such as "
                f"{odd[0]}."
            )
        self.settings = settings.model_copy(update={"labels": self.file.path})
        self._numbers = {item.name: number for number, item in enumerate(self.items)}
        self._steps: list[UndoStep] = []
        self.labels: dict[int, str] = {}
        self._given: Mapping[str, str] = {}  # by name, as the user has been shown them
        self._take_labels(
            {name: key for name, key in settings.keys.items() if name in self.file.labels.values()}
        )
        self.remember()

    @property
    def keys(self) -> Mapping[str, str]:
        """Each class's key, in the order in which the classes were made."""
        return self.settings.keys

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.labels.values())

    @property
    def last_step(self) -> UndoStep | None:
        return self._steps[-1] if self._steps else None

    def picture(self, number: int) -> Image.Image | str:
        """Return an image at a size for the screen, or why it can't be read. Any thread may call this."""
        try:
            image = self.items[number].load(self.scale)
        except UnreadableImage as error:
            return error.cause
        except OutOfMemory:
            return "the machine ran out of memory while reading it"
        image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
        return image

    def label(self, mode: Mode, candidate: Candidate, label: str | None) -> str:
        name = self.items[candidate.number].name
        words = f"{name}: {label}" if label else f"{name} has no label now"
        if label == self.labels.get(candidate.number):
            return f"Kept {label}"
        self._do(words, mode, candidate, {name: label}, self.keys)
        if (other := self.labels.get(candidate.number)) != label:
            self._steps.pop()
            theirs = f"labelled {other}" if other else "unlabelled"
            raise InputError(f"{name} has just been {theirs} elsewhere. Press the key again to change that.")
        return words

    def skip(self, mode: Mode, candidate: Candidate) -> str:
        return self._do(f"Skipped {self.items[candidate.number].name}", mode, candidate, {}, self.keys)

    def rename(self, mode: Mode, old: str, new: str) -> str:
        """Rename a class. If another class has the new name, the two are merged."""
        self.refresh(at_once=True)
        changes = {name: new for name, label in self._given.items() if label == old}
        keys = {name: key for name, key in self.keys.items() if name != old}
        words = f"{'Merged' if new in keys else 'Renamed'} {old} {'into' if new in keys else 'to'} {new}"
        return self._do(words, mode, None, changes, keys)

    def undo(self) -> UndoStep | None:
        """Take back the last step, except where a label has been changed elsewhere since."""
        if step := self.last_step:
            self._apply(step.labels, step.given, step.keys)
            self._steps.pop()
        return step

    def refresh(self, at_once: bool = False) -> bool:
        """Take in what other programs have saved, and return whether the labels changed."""
        before = self.labels
        self.file.refresh(at_once)
        if self.file.labels is not self._given:
            self._take_labels(self.keys)
        return self.labels != before

    def remember(self) -> None:
        _remember(self._files, self.settings)

    def _do(
        self,
        words: str,
        mode: Mode,
        candidate: Candidate | None,
        changes: Changes,
        keys: Mapping[str, str],
    ) -> str:
        before, seen = self.keys, {name: self._given.get(name) for name in changes}
        self._steps.append(
            UndoStep(words, mode, candidate, self._apply(changes, seen, keys), before, changes)
        )
        return words

    def _apply(self, changes: Changes, seen: Changes, keys: Mapping[str, str]) -> Changes:
        """Write the changes, and return the labels that they replaced."""
        former = self.file.change(changes, seen) if changes else {}
        before = self.keys
        self._take_labels(keys)
        if self.keys != before:
            self.remember()
        return former

    def _take_labels(self, keys: Mapping[str, str]) -> None:
        """Take the labels from the table, and give each new class a key."""
        self._given = given = self.file.labels
        self.labels = {self._numbers[name]: label for name, label in given.items() if name in self._numbers}
        self.settings.keys = keys = dict(keys)
        for label in self.labels.values():
            if label not in keys:
                keys[label] = key_for(label, keys)


def _images(settings: FolderSettings) -> tuple[list[Item], list[str]]:
    """Return the folder's images, and notes on the files that were left out, such as masks."""
    if not settings.folder.is_dir():
        raise InputError(f"There is no folder {settings.folder}.")
    with open_dataset(settings.folder, ReadOptions(Layout.UNLABELLED)) as listed:
        first = listed.items[0].content
        if not (isinstance(first, str) and first.startswith(str(settings.folder))):
            raise InputError(
                f"The images in {settings.folder} are packed. Unpack them into one file per image."
            )
        return listed.items, [note.removesuffix(KEEP_ALL).strip() for note in listed.notes]
