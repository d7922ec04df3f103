"""A target as source selection sees it: a few labelled images, and enough to tell what overlaps it."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets.assemble import Sample
from fsl_tui.core.datasets.dataset import Dataset, ImageSet, Provenance
from fsl_tui.core.datasets.importing import import_found, unwatched
from fsl_tui.core.datasets.larger import open_view, view_hash
from fsl_tui.core.datasets.readers import Hints, open_dataset
from fsl_tui.core.datasets.splits import class_split
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.pixels import from_array, standardise
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.study.lab import Lab

# A folder is all support, but this much of it is enough to rank sources.
_MOST_CLASSES, _MOST_SHOTS = 40, 10


@dataclass(frozen=True)
class Target:
    dataset: Dataset
    fingerprints: NDArray[np.uint64]  # of all its images
    support: list[list[Sample]]  # by class
    larger: list[list[Image.Image]]  # the same images as published networks see them, if that was asked for
    path: Path | None = None  # None for a dataset of the workspace

    @property
    def size(self) -> int:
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
        """One support set from the test classes. No other image's label is used."""
        folder, classes = lab.files.dataset(dataset.info.content), class_split(dataset.info, seed).test
        return cls._drawn(lab.data.with_versions(dataset), folder, classes, way, shot, draw, larger)

    @classmethod
    def of_path(cls, path: Path, hints: Hints | None, larger: bool, notify: Notify) -> "Target":
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            open_dataset(path, hints) as found,
        ):
            for note in found.notes:
                notify(note)
            assembled, _ = import_found(found, Path(folder), DEFAULT_IMAGE_SIZE, 1, None, unwatched)
            dataset = Dataset(str(path), assembled.info, Provenance(), assembled.original_size)
            classes = np.arange(len(dataset.info.class_names))
            drawn = cls._drawn(dataset, Path(folder), classes, _MOST_CLASSES, _MOST_SHOTS, 0, larger)
            return replace(drawn, path=path)

    @classmethod
    def _drawn(
        cls, dataset: Dataset, folder: Path, classes: Indices, way: int, shot: int, draw: int, larger: bool
    ) -> "Target":
        """As many of `way` classes and `shot` images as there are."""
        if len(classes) < 2:
            cause = "has only one class" if len(classes) else "has no labels"
            raise InputError(
                f"{dataset.name} {cause}. A target needs labelled images of two classes or more."
            )
        data, stream = ImageSet.open(folder), Stream.named("support", draw)

        def stored(number: int) -> Image.Image:
            return from_array(data.images[number])

        def some(numbers: Indices, count: int, name: int) -> Indices:
            return numbers[
                stream.child(name).distinct([0], (min(count, len(numbers)),), len(numbers)).ravel()
            ]

        distinct = np.ones(len(data.labels), bool)  # the probe takes each image as a query for the others
        if versions := dataset.info.versions:
            distinct[[number for members in versions.sets for number in members[1:]]] = False
        chosen = {
            data.info.class_names[c]: some(np.flatnonzero((data.labels == c) & distinct), shot, c).tolist()
            for c in some(classes, way, -1).tolist()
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
        """Only the classes in which an image can be left out."""
        kept = [c for c, own in enumerate(self.support) if len(own) > 1]
        return replace(self, support=[self.support[c] for c in kept], larger=[self.larger[c] for c in kept])

    def in_domain(self, domain: str | None) -> "Target":
        provenance = self.dataset.provenance.model_copy(update={"domain": domain})
        return replace(self, dataset=replace(self.dataset, provenance=provenance)) if domain else self

    def samples(self, images: int, way: int) -> list[Sample]:
        """`images` of them, shared evenly among `way` classes, or among as many more as it takes."""
        while sum(map(len, self.support[:way])) < min(images, self.size):
            way += 1
        turns = sorted((turn, c) for c, own in enumerate(self.support[:way]) for turn in range(len(own)))
        return [self.support[c][turn] for turn, c in turns[:images]]
