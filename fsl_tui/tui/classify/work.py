"""A folder that is being labelled: its images, labels and classes, and what can be undone."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fsl_tui.core.datasets.items import Item, Layout
from fsl_tui.core.datasets.label_history import Changes
from fsl_tui.core.datasets.readers import Hints, open_dataset
from fsl_tui.core.datasets.readers.tree import KEEP_ALL
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.survey import find_scale
from fsl_tui.core.quantities import count
from fsl_tui.storage.files import Files
from fsl_tui.tui.classify import recent
from fsl_tui.tui.classify.keys import key_for
from fsl_tui.tui.classify.label_file import USUAL_NAME, LabelFile, can_name
from fsl_tui.tui.classify.messages import Card, Mode
from fsl_tui.tui.classify.recent import Visit


@dataclass(frozen=True)
class Step:
    """A change that can be undone, with the view, the labels and the keys as they were before it."""

    words: str
    mode: Mode
    card: Card | None
    labels: Changes
    keys: Mapping[str, str]
    given: Changes


class Work:
    """Making one lists the folder, which may take a while."""

    def __init__(self, files: Files, visit: Visit) -> None:
        self._files, folder = files, visit.folder
        found, notes = _images(visit)
        self.items = [item for item in found if can_name(item.name)]
        if not self.items:
            raise InputError(
                f"The names of the images in {folder} can't be stored in a label table, such as "
                f"{found[0].name}."
            )
        self.scale, _ = find_scale(self.items)  # or 12-bit images would look black
        spare = recent.home(files) / hashlib.sha256(bytes(folder)).hexdigest()[:12]
        self.file = LabelFile.opened(folder, visit.labels or folder / USUAL_NAME, spare)
        self.notes = self.file.notes  # for the caller to show and clear
        self.notes[:0] = notes
        if odd := [item.name for item in found if not can_name(item.name)]:
            self.notes.append(
                f"Left out {count(len(odd), 'image')} whose names can't be stored in a label table, such as "
                f"{odd[0]}."
            )
        self.visit = visit.model_copy(update={"labels": self.file.path})
        self._numbers = {item.name: number for number, item in enumerate(self.items)}
        self._steps: list[Step] = []
        self.labels: dict[int, str] = {}
        self._given: Mapping[str, str] = {}  # by name, as the user has been shown them
        self._settle({name: key for name, key in visit.keys.items() if name in self.file.labels.values()})
        self.remember()

    @property
    def keys(self) -> Mapping[str, str]:
        """By class, in the order in which they were made."""
        return self.visit.keys

    @property
    def counts(self) -> Counter[str]:
        return Counter(self.labels.values())

    @property
    def last_step(self) -> Step | None:
        return self._steps[-1] if self._steps else None

    def label(self, mode: Mode, card: Card, label: str | None) -> str:
        name = self.items[card.number].name
        words = f"{name}: {label}" if label else f"{name} has no label now"
        if label == self.labels.get(card.number):
            return f"Kept {label}"
        self._do(words, mode, card, {name: label}, self.keys)
        if (other := self.labels.get(card.number)) != label:
            self._steps.pop()
            theirs = f"labelled {other}" if other else "unlabelled"
            raise InputError(f"{name} has just been {theirs} elsewhere. Press the key again to change that.")
        return words

    def skip(self, mode: Mode, card: Card) -> str:
        return self._do(f"Skipped {self.items[card.number].name}", mode, card, {}, self.keys)

    def rename(self, mode: Mode, old: str, new: str) -> str:
        """To the name of another class, this merges the two."""
        self.refresh(at_once=True)
        changes = {name: new for name, label in self._given.items() if label == old}
        keys = {name: key for name, key in self.keys.items() if name != old}
        words = f"{'Merged' if new in keys else 'Renamed'} {old} {'into' if new in keys else 'to'} {new}"
        return self._do(words, mode, None, changes, keys)

    def undo(self) -> Step | None:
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
            self._settle(self.keys)
        return self.labels != before

    def remember(self) -> None:
        recent.remember(self._files, self.visit)

    def _do(
        self,
        words: str,
        mode: Mode,
        card: Card | None,
        changes: Changes,
        keys: Mapping[str, str],
    ) -> str:
        before, seen = self.keys, {name: self._given.get(name) for name in changes}
        self._steps.append(Step(words, mode, card, self._apply(changes, seen, keys), before, changes))
        return words

    def _apply(self, changes: Changes, seen: Changes, keys: Mapping[str, str]) -> Changes:
        """Write the changes, and return the labels that they replaced."""
        former = self.file.change(changes, seen) if changes else {}
        before = self.keys
        self._settle(keys)
        if self.keys != before:
            self.remember()
        return former

    def _settle(self, keys: Mapping[str, str]) -> None:
        """After the table has changed."""
        self._given = given = self.file.labels
        self.labels = {self._numbers[name]: label for name, label in given.items() if name in self._numbers}
        self.visit.keys = keys = dict(keys)
        for label in self.labels.values():
            if label not in keys:
                keys[label] = key_for(label, keys)


def _images(visit: Visit) -> tuple[list[Item], list[str]]:
    """With notes on the files that were left out, such as masks."""
    if not visit.folder.is_dir():
        raise InputError(f"There is no folder {visit.folder}.")
    with open_dataset(visit.folder, Hints(Layout.UNLABELLED)) as found:
        first = found.items[0].content
        if not (isinstance(first, str) and first.startswith(str(visit.folder))):
            raise InputError(f"The images in {visit.folder} are packed. Unpack them into one file per image.")
        return found.items, [note.removesuffix(KEEP_ALL).strip() for note in found.notes]
