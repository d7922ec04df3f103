"""A target as source selection sees it, and the datasets that may be its source."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets.assemble import Sample
from fsl_tui.core.datasets.dataset import Dataset, ImageSet, Provenance
from fsl_tui.core.datasets.importing import import_listing
from fsl_tui.core.datasets.larger import open_view, view_hash
from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.datasets.sources import overlap
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify, unwatched
from fsl_tui.core.images.pixels import from_array, standardise
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.study.advice.wishes import Pretraining
from fsl_tui.study.lab import Lab

# A folder is all support, but this much of it is enough to rank sources.
_MOST_CLASSES, _MOST_SHOTS = 40, 10


@dataclass(frozen=True)
class Target:
    """A few labelled images of a dataset or a folder, and enough of the rest to tell what overlaps it."""

    dataset: Dataset
    fingerprints: NDArray[np.uint64]  # of all its images
    support: list[list[Sample]]  # by class
    larger: list[list[Image.Image]]  # the same images as published networks see them, if that was asked for
    path: Path | None = None  # None for a dataset of the workspace

    @property
    def size(self) -> int:
        """The number of support images."""
        return sum(map(len, self.support))

    @classmethod
    def of_dataset(
        cls,
        lab: Lab,
        dataset: Dataset,
        way: int,
        shot: int,
        seed: int = 0,
        draw: int = 0,
        larger: bool = False,
    ) -> "Target":
        """Draw one support set from the test classes. No other image's label is used."""
        folder, classes = lab.files.dataset(dataset.info.content), class_split(dataset.info, seed).test
        return cls._draw(lab.data.with_versions(dataset), folder, classes, way, shot, draw, larger)

    @classmethod
    def of_path(cls, path: Path, hints: ReadOptions | None, larger: bool, notify: Notify) -> "Target":
        """Read a folder or a file of labelled images, without adding it to the workspace."""
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            open_dataset(path, hints) as listing,
        ):
            for note in listing.notes:
                notify(note)
            assembled, _ = import_listing(listing, Path(folder), DEFAULT_IMAGE_SIZE, 1, None, unwatched)
            dataset = Dataset(str(path), assembled.info, Provenance(), assembled.original_size)
            classes = np.arange(len(dataset.info.class_names))
            drawn = cls._draw(dataset, Path(folder), classes, _MOST_CLASSES, _MOST_SHOTS, 0, larger)
            return replace(drawn, path=path)

    @classmethod
    def _draw(
        cls, dataset: Dataset, folder: Path, classes: Indices, way: int, shot: int, draw: int, larger: bool
    ) -> "Target":
        """Draw `way` classes and `shot` images of each, or as many as there are."""
        if len(classes) < 2:
            cause = "has only one class" if len(classes) else "has no labels"
            raise InputError(
                f"{dataset.name} {cause}. A target needs labelled images of two classes or more."
            )
        data, stream = ImageSet.open(folder), Stream.named("support", draw)

        def stored(number: int) -> Image.Image:
            return from_array(data.images[number])

        def choose(numbers: Indices, count: int, name: int) -> Indices:
            return numbers[
                stream.child(name).distinct([0], (min(count, len(numbers)),), len(numbers)).ravel()
            ]

        distinct = np.ones(len(data.labels), bool)  # the probe takes each image as a query for the others
        if versions := dataset.info.versions:
            distinct[[number for members in versions.sets for number in members[1:]]] = False
        chosen = {
            data.info.class_names[c]: choose(np.flatnonzero((data.labels == c) & distinct), shot, c).tolist()
            for c in choose(classes, way, -1).tolist()
        }
        support = [
            [Sample(standardise(stored(n), DEFAULT_IMAGE_SIZE), name, "") for n in numbers]
            for name, numbers in chosen.items()
        ]
        view = larger and view_hash(folder)
        with open_view(folder, view) if view else nullcontext(stored) as picture:
            pictures = [[picture(n).copy() for n in numbers if larger] for numbers in chosen.values()]
        return cls(dataset, data.fingerprints, support, pictures)

    def without_lone_images(self) -> "Target":
        """Return the target with only the classes in which an image can be left out."""
        kept = [c for c, samples in enumerate(self.support) if len(samples) > 1]
        return replace(self, support=[self.support[c] for c in kept], larger=[self.larger[c] for c in kept])

    def in_domain(self, domain: str | None) -> "Target":
        """Return the target with this domain, if one is given."""
        provenance = self.dataset.provenance.model_copy(update={"domain": domain})
        return replace(self, dataset=replace(self.dataset, provenance=provenance)) if domain else self

    def samples(self, images: int, way: int) -> list[Sample]:
        """Return `images` support images, shared evenly among `way` classes, or among more if needed."""
        while sum(map(len, self.support[:way])) < min(images, self.size):
            way += 1
        turns = sorted(
            (turn, c) for c, samples in enumerate(self.support[:way]) for turn in range(len(samples))
        )
        return [self.support[c][turn] for turn, c in turns[:images]]


class SourceCandidates:
    """The datasets to rank: those that are named, or else those of --all-sources. Each one left out is noted.

    The built-in datasets join if the user has too few. A dataset that overlaps the target doesn't count.
    """

    def __init__(self, lab: Lab, target: Target, named: Sequence[str], notify: Notify) -> None:
        self._lab, self._target, self._named, self._notify = lab, target, named, notify
        self._independent_by_name: dict[str, bool] = {}
        self._lost = set() if named else set(lab.data.lost())  # one that is named is an error
        if named:
            names = list(dict.fromkeys(map(self._resolve, named)))
        else:
            added = [item.name for item in lab.data.listing() if not item.builtin]
            names = lab.data.candidates(without=[name for name in added if not self._is_independent(name)])
        self.sources = self._independent(names)

    def keep_usable(self, *trainings: Pretraining) -> list[Dataset]:
        """Narrow `sources` to those that can supply each of these pre-trainings, and return them."""
        tried, self.sources = self.sources, self._usable(self.sources, trainings)
        if not (self.sources or self._named):
            rest = (item.name for item in self._lab.data.listing() if item.builtin)
            self.sources = self._usable(
                [source for source in self._independent(rest) if source not in tried], trainings
            )
        if not self.sources:
            remedy = "Name another with --source." if self._named else "Add one with `fsl-tui data add`."
            raise InputError(f"No dataset can be this target's source. {remedy}")
        return self.sources

    def _resolve(self, typed: str) -> str:
        if JOIN in typed:
            raise InputError(f"The pool {typed!r} can't be ranked. Give each of its datasets with --source.")
        return self._lab.data.resolve(typed, self._notify)

    def _independent(self, names: Iterable[str]) -> list[Dataset]:
        return [self._lab.data.get(name) for name in names if self._is_independent(name)]

    def _is_independent(self, name: str) -> bool:
        """Return whether a dataset is there and doesn't overlap the target. The user is told only once."""

        def fingerprints(dataset: Dataset) -> NDArray[np.uint64]:
            return (
                self._target.fingerprints
                if dataset is target
                else self._lab.data.images(dataset).fingerprints
            )

        if name not in self._independent_by_name:
            target = self._target.dataset
            itself = name == target.name and self._target.path is None
            obstacle: str | None
            if itself:
                obstacle = "it is the target"
            elif name in self._lost:
                obstacle = "its images are missing or damaged. `fsl-tui doctor` says what to do"
            else:
                obstacle = overlap(self._lab.data.get(name), target, fingerprints)
            if obstacle and (self._named or not itself):
                self._notify(f"{name} isn't a candidate: {obstacle}.")
            self._independent_by_name[name] = obstacle is None
        return self._independent_by_name[name]

    def _usable(self, sources: list[Dataset], trainings: Sequence[Pretraining]) -> list[Dataset]:
        for training in trainings:
            task = f"{training.setting.n_way}-way {training.setting.k_shot}-shot"
            what = f"{task} {' or '.join(training.strategies)} pre-training"
            for source in sources:
                if not training.specs(source):
                    self._notify(f"{source.name} isn't a candidate: it can't supply {what}.")
            sources = list(filter(training.specs, sources))
        return sources
