"""The training episodes of each pre-training strategy (sections 3.2 and 3.4).

Without labels, a strategy makes its own classes. Labels then serve only to keep a source's test classes out.
`fsl-tui data show NAME --strategy S` draws the classes of the first episodes.

- `uiaug` (3.4.2): a class is one image. Its support is k augmented views, and its query is the original.
- `uckm` (3.4.1): a class is a cluster. Its support is k of its images, and its query is another.
- `contrastive` (ours, after ProtoCLR by Medina et al. 2020): a class is one of 50 images per step, whatever
  the way. Its support is the original, and its query is a view.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.datasets.splits import training_classes, training_images
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.training import Batch
from fsl_tui.core.episodes import ClassPool
from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.learners.strategies.augmentation import TURNS, crop_flip, turned
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.jobs import PretrainSpec


@dataclass(frozen=True)
class Source:
    images: DeviceImages
    clusters: NDArray[np.int32] | None = None  # for UCKM: a pseudo-label an image

    @classmethod
    def load(cls, data: ImageSet, spec: PretrainSpec, compute: Compute) -> "Source":
        """Put a dataset on the device, at the network's image size."""
        return cls(DeviceImages.load(data, spec.network.image_size, compute.device))

    def training_classes(self, spec: PretrainSpec) -> tuple[NDArray[np.integer], Indices]:
        """Every image's label, and the labels that may be trained on: true classes, or clusters."""
        if self.clusters is None:
            data = self.images.data
            return data.labels, training_classes(data.info, spec.seed, spec.held_out(data.info.content))
        return self.clusters, np.arange(self.clusters.max() + 1)


class _Classes:
    """Episodes of classes: the true ones, or clusters."""

    def __init__(self, spec: PretrainSpec, source: Source) -> None:
        self._spec, self._pool = spec, ClassPool(*source.training_classes(spec), spec.shot + spec.queries)

    def draw(self, stream: Stream, episodes: range) -> Indices:
        """(episodes, way, shot + queries)."""
        drawn = self._pool.draw(stream, episodes, self._spec.way, self._spec.shot, self._spec.queries)
        return np.concatenate([drawn.support, drawn.query], axis=-1)


class _Instances:
    """Episodes in which each image is a class of its own."""

    def __init__(self, spec: PretrainSpec, source: Source) -> None:
        data = source.images.data
        self._way, self._numbers = (
            spec.way,
            training_images(data, spec.seed, spec.held_out(data.info.content)),
        )

    def draw(self, stream: Stream, episodes: range) -> Indices:
        """(episodes, way, 1)."""
        return self._numbers[stream.distinct(episodes, (self._way,), len(self._numbers))][..., None]


class TrainingEpisodes:
    """Episode i depends on the specification and on i alone."""

    def __init__(self, spec: PretrainSpec, sources: Sequence[Source], compute: Compute) -> None:
        self._spec, self._compute = spec, compute
        self._images = [source.images for source in sources]
        self._samplers = [(_Instances if spec.views else _Classes)(spec, source) for source in sources]
        self._stream = Stream.named("pretrain", spec.seed)

    def batches(self, episodes: range) -> Iterator[Batch]:
        """One an update."""
        per_update = self._spec.episodes_per_update
        for first, pixels in zip(
            episodes[::per_update], self._pixels(episodes).split(per_update), strict=True
        ):
            yield self._batch(pixels.to(self._compute.dtype).div_(255), self._stream.child("views", first))

    def _pixels(self, episodes: range) -> Tensor:
        """(episodes, way, images a class, size, size, channels), uint8.

        An episode is from one source, and each source is equally likely. Mixing sources within an episode
        did no better on the tuning classes.
        """
        drawn = [sampler.draw(self._stream, episodes) for sampler in self._samplers]
        owners = self._stream.child("sources").integers(episodes, (1,), len(drawn))[:, 0]
        picture = max(images.pixels.shape[1:] for images in self._images)
        pixels = self._images[0].pixels.new_empty((*drawn[0].shape, *picture))
        for owner, (images, numbers) in enumerate(zip(self._images, drawn, strict=True)):
            own = np.flatnonzero(owners == owner)
            theirs = images.pixels[self._compute.indices(numbers[own])]
            pixels[self._compute.indices(own)] = theirs.expand(-1, -1, -1, *picture)
        if self._spec.augmentation == "rotations":  # a class turned is another class
            return turned(pixels, self._stream.child("turns").integers(episodes, (self._spec.way,), TURNS))
        return pixels

    def _batch(self, images: Tensor, stream: Stream) -> Batch:
        spec, episodes = self._spec, len(images)
        if spec.views is None:
            images = images.flatten(0, 2)
            images = crop_flip(images, stream) if spec.augmentation == "crop-flip" else images
            return Batch.by_class(images, episodes, spec.way, spec.shot)
        copies = spec.shot if spec.strategy is Strategy.UIAUG else spec.queries
        repeated = images.expand(-1, -1, copies, -1, -1, -1)
        views = augment(repeated.flatten(0, 2), spec.views, stream).view(repeated.shape)
        if spec.strategy is Strategy.UIAUG:  # views are the support, and the original is the query
            return Batch.by_class(torch.cat([views, images], dim=2).flatten(0, 2), episodes, spec.way, copies)
        # Contrastive: the original is the prototype. It fills every shot, at no cost, because Relation
        # sums the shots and must meet maps of the size that it will be tested on.
        batch = Batch.by_class(torch.cat([images, views], dim=2).flatten(0, 2), episodes, spec.way, 1)
        return Batch(batch.images, batch.support.expand(-1, -1, spec.shot), batch.query)
