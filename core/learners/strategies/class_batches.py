"""Ordinary batches of labelled images, for a method that trains on all the classes at once."""

from collections.abc import Iterator, Sequence

import numpy as np

from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.training import Batch
from fsl_tui.core.learners.strategies.augmentation import TURNS, crop_flip, turned
from fsl_tui.core.learners.strategies.strategies import Source
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import PretrainSpec


class ClassBatches:
    """In the place of episode i come as many random images, which depend on the specification and i alone.

    The classes of a pool's sources stand side by side, and an image is as likely to be from each source.
    """

    def __init__(self, spec: PretrainSpec, sources: Sequence[Source], compute: Compute) -> None:
        self._spec, self._compute, self._stream = spec, compute, Stream.named("pretrain", spec.seed)
        self._pixels = [source.images.pixels for source in sources]
        self._labelled: list[tuple[Indices, Indices]] = []  # of each source: its images, and their classes
        self.classes = 0
        for source in sources:
            labels, classes = source.training_classes(spec)
            numbers = np.flatnonzero(np.isin(labels, classes))
            present, places = np.unique(labels[numbers], return_inverse=True)
            self._labelled.append((numbers, self.classes + places))
            self.classes += len(present)
        self.classes *= TURNS if spec.augmentation == "rotations" else 1

    def batches(self, episodes: range) -> Iterator[Batch]:
        """One an update."""
        spec, indices = self._spec, self._compute.indices
        size = spec.way * (spec.shot + spec.queries)
        owners = self._stream.child("sources").integers(episodes, (size,), len(self._pixels)).ravel()
        picture = max(own.shape[1:] for own in self._pixels)
        pixels, labels = self._pixels[0].new_empty((len(owners), *picture)), np.empty_like(owners)
        for owner, (theirs, (numbers, classes)) in enumerate(zip(self._pixels, self._labelled, strict=True)):
            own = np.flatnonzero(owners == owner)
            drawn = self._stream.child("images", owner).distinct(episodes, (size,), len(numbers)).ravel()[own]
            pixels[indices(own)] = theirs[indices(numbers[drawn])].expand(-1, *picture)
            labels[own] = classes[drawn]
        if spec.augmentation == "rotations":  # a class turned is another class
            turns = self._stream.child("turns").integers(episodes, (size,), TURNS).ravel()
            pixels, labels = turned(pixels, turns), TURNS * labels + turns
        per_update, firsts = size * spec.episodes_per_update, episodes[:: spec.episodes_per_update]
        for first, own_pixels, of_images in zip(
            firsts, pixels.split(per_update), indices(labels).split(per_update), strict=True
        ):
            images = own_pixels.to(self._compute.dtype).div_(255)
            if spec.augmentation == "crop-flip":
                images = crop_flip(images, self._stream.child("views", first))
            yield Batch.labelled(images, of_images)
