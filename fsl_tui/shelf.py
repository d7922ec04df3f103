"""The datasets of a workspace as users name them: finding, listing and adding."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from core.datasets.assemble import Assembled
from core.datasets.builtin import BUILTINS, Builtin
from core.datasets.catalogue import CATALOGUE, find_entry, folded
from core.datasets.dataset import FINGERPRINTS_FILE, Dataset, Provenance
from core.datasets.npz import read_pack
from core.datasets.overlap import overlap
from core.errors import InputError, suggestion
from core.spec import DEFAULT_IMAGE_SIZE
from storage import datasets
from storage.database import Database
from storage.files import Files

MAX_NAME_LENGTH = 64


@dataclass(frozen=True)
class Listing:
    name: str
    classes: int
    images: int
    provenance: Provenance
    builtin: bool


@dataclass(frozen=True)
class Added:
    dataset: Dataset
    assembled: Assembled
    overlaps: list[str]
    was_there: bool


class Shelf:
    """A built-in dataset is made on first use, and enters the database with the first study of it."""

    def __init__(self, files: Files, database: Database) -> None:
        self._files, self._database = files, database
        self._made: dict[str, Dataset] = {}
        self.overlap = cache(self._overlap)

    def listing(self) -> list[Listing]:
        """Every ready dataset: the user's own, then the built-in ones."""
        own = [
            Listing(d.name, len(d.info.class_names), d.info.n_images, d.provenance, builtin=False)
            for d in self._registered().values()
            if not d.builtin
        ]
        return own + [Listing(b.name, b.n_classes, b.n_images, b.provenance, True) for b in BUILTINS.values()]

    def resolve(self, typed: str, notify: Callable[[str], None] = lambda _: None) -> str:
        """The name of the ready dataset that a user means."""
        ready = {folded(item.name): item.name for item in self.listing()}
        if folded(typed) in ready:
            return ready[folded(typed)]
        entry = find_entry(typed)
        if entry and entry.name in ready:
            return ready[entry.name]
        if entry and entry.stand_in:
            notify(
                f"The full {entry.provenance.origin} isn't in this workspace, so {typed} means the built-in "
                f"{entry.stand_in}, and results are stored under that name."
            )
            return entry.stand_in
        near = suggestion(typed, [*ready.values(), *(entry.acronym for entry in CATALOGUE)])
        raise InputError(f"There is no dataset named {typed!r}.{near} `fsl-tui data list` shows them all.")

    def get(self, name: str) -> Dataset:
        """`name` is one that `resolve` or `listing` gave."""
        dataset = self._registered().get(folded(name)) or self._made.get(name)
        if dataset is None or (dataset.builtin and not self._files.dataset(dataset.info.content).exists()):
            dataset = self._made[name] = self._make(BUILTINS[name])
        return dataset

    def candidates(self, target: str | None = None) -> list[str]:
        """What --all-sources means for a target, and without one what --all-targets means."""
        listing = self.listing()
        enough = sum(not item.builtin and item.name != target for item in listing) >= 2
        return [item.name for item in listing if not (item.builtin and enough) or item.name == target]

    def add(self, path: str | Path, name: str, domain: str | None = None) -> Added:
        name = _checked_name(name)
        pack = read_pack(Path(path))
        assembled = datasets.write_content(
            self._files, pack.samples(DEFAULT_IMAGE_SIZE), DEFAULT_IMAGE_SIZE, pack.test_classes
        )
        entry = find_entry(name)
        provenance = entry.provenance if entry else Provenance()
        provenance = provenance.model_copy(update={"domain": domain or provenance.domain})
        dataset = Dataset(name, assembled.info, provenance, assembled.original_size)
        with self._database.write() as session:
            others = datasets.registered(session)
            before = others.pop(folded(name), None)
            if before and before.info.content != dataset.info.content:
                datasets.discard_content(session, self._files, dataset.info.content)
                raise InputError(f"{before.name} is already here, with other images. Choose another --name.")
            if before is None:
                datasets.register(session, dataset)
        overlaps = [how for other in others.values() if (how := self.overlap(dataset, other))]
        return Added(before or dataset, assembled, overlaps, was_there=before is not None)

    def _registered(self) -> dict[str, Dataset]:
        with self._database.read() as session:
            return datasets.registered(session)

    def _make(self, builtin: Builtin) -> Dataset:
        made = datasets.write_content(self._files, builtin.samples(), DEFAULT_IMAGE_SIZE, None)
        return Dataset(builtin.name, made.info, builtin.provenance, made.original_size, builtin=True)

    def _overlap(self, a: Dataset, b: Dataset) -> str | None:
        return overlap(a, b, lambda d: np.load(self._files.dataset(d.info.content) / FINGERPRINTS_FILE))


def _checked_name(typed: str) -> str:
    name = unicodedata.normalize("NFC", typed.strip())
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"{typed!r} can't name a dataset. Use 1 to {MAX_NAME_LENGTH} printable characters.")
    if "+" in name:
        raise InputError(f"{name!r} can't name a dataset: + joins the datasets of a pooled source.")
    if folded(name) in BUILTINS:
        raise InputError(f"{name} is the name of a built-in dataset. Choose another --name.")
    return name
