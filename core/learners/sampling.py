"""The batch that an update trains on, and the episodes of each pre-training strategy (sections 3.2 and 3.4).

Without labels, a strategy makes its own classes. Labels then serve only to keep a source's test classes out.
`fsl-tui data show NAME --strategy S` draws the classes of the first episodes.

- `uiaug` (3.4.2): a class is one image. Its support is k augmented views, and its query is the original.
- `uckm` (3.4.1): a class is a cluster. Its support is k of its images, and its query is another.
- `contrastive` (ours, after ProtoCLR by Medina et al. 2020): a class is one of 50 images per step, whatever
  the way. Its support is the original, and its query is a view.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.datasets.splits import training_classes, training_images
from fsl_tui.core.devices import Compute, DeviceImages, Images, as_input
from fsl_tui.core.episodes import ClassPool
from fsl_tui.core.learners.augmentation import TURNS, augment, crop_flip, turned
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.jobs import PretrainSpec


@dataclass(frozen=True)
class Batch:
    """The images of one update, and the episodes as indices into them. Each image is embedded once.

    When several copies of a network train at once, the images and episodes are those of each copy in turn.
    """

    images: Tensor  # (images, size, size, channels)
    support: Tensor  # (episodes, way, shot)
    query: Tensor  # (episodes, way, queries)
    classes: Tensor | None = None  # (episodes, way): the labels for a class layer, if they aren't 0, 1, 2...

    @property
    def labels(self) -> Tensor:
        """The labels of the queries, flattened."""
        _, way, queries = self.query.shape
        return torch.arange(self.query.numel(), device=self.query.device) // queries % way

    @classmethod
    def by_class(cls, images: Tensor, episodes: int, way: int, shot: int) -> "Batch":
        """Make a batch of images that are sorted by episode and class, with support before queries."""
        places = torch.arange(len(images), device=images.device).view(episodes, way, -1)
        return cls(images, places[..., :shot], places[..., shot:])

    @classmethod
    def labelled(cls, images: Tensor, classes: Tensor) -> "Batch":
        """Make a batch for a class layer. Each image is the one query of its row, and there is no support."""
        return replace(cls.by_class(images, 1, len(images), shot=0), classes=classes[None])


def pick(features: Tensor, places: Tensor) -> Tensor:
    """Return `features[places]`. `index_select` is faster than indexing."""
    return features.index_select(0, places.flatten()).view(*places.shape, *features.shape[1:])


@dataclass(frozen=True)
class Source:
    """A dataset to pre-train on."""

    images: Images
    clusters: NDArray[np.int32] | None = None  # for UCKM: each image's pseudo-label

    @classmethod
    def load(cls, data: ImageSet, spec: PretrainSpec, compute: Compute) -> "Source":
        """Put a dataset on the device, at the network's image size."""
        return cls(DeviceImages.load(data, spec.network.image_size, compute.device))

    def training_classes(self, spec: PretrainSpec) -> tuple[NDArray[np.integer], Indices]:
        """Return every image's label, and the labels that may be trained on: true classes, or clusters."""
        if self.clusters is None:
            data = self.images.data
            return data.labels, training_classes(data.info, spec.seed, spec.held_out(data.info.content))
        return self.clusters, np.arange(self.clusters.max() + 1)


class TrainingEpisodes:
    """The episodes of a pre-training. Episode i depends only on the specification and on i."""

    def __init__(self, spec: PretrainSpec, sources: Sequence[Source], compute: Compute) -> None:
        self._spec, self._sources, self._compute = spec, sources, compute
        self._pools = [_pool(spec, source) for source in sources]
        self._stream = Stream.named("pretrain", spec.seed)

    def batches(self, episodes: range) -> Iterator[Batch]:
        """Yield one batch for each update."""
        per_update = self._spec.episodes_per_update
        updates = self._pixels(episodes).split(per_update)
        for first, pixels in zip(episodes[::per_update], updates, strict=True):
            yield self._batch(as_input(pixels, self._compute.dtype), self._stream.child("views", first))

    def _pixels(self, episodes: range) -> Tensor:
        """Return the episodes' `Images.rows`: (episodes, way, images per class, size, size, channels).

        An episode is from one source, and each source is equally likely. Mixing sources within an episode
        did no better on the tuning classes.
        """
        drawn = [self._draw(pool, episodes) for pool in self._pools]
        chosen = self._stream.child("sources").integers(episodes, (1,), len(drawn))[:, 0]
        pixels = _gather(self._spec, self._sources, drawn, chosen, self._compute)
        if self._spec.augmentation == "rotations":  # a turned class is another class
            return turned(pixels, self._stream.child("turns").integers(episodes, (self._spec.way,), TURNS))
        return pixels

    def _draw(self, pool: ClassPool | Indices, episodes: range) -> Indices:
        """Return image numbers, as (episodes, way, images per class)."""
        spec = self._spec
        if not isinstance(pool, ClassPool):
            return pool[self._stream.distinct(episodes, (spec.way,), len(pool))][..., None]
        drawn = pool.draw(self._stream, episodes, spec.way, spec.shot, spec.queries)
        return np.concatenate([drawn.support, drawn.query], axis=-1)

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
        # sums the shots and must train on maps of the size that it will be tested on.
        batch = Batch.by_class(torch.cat([images, views], dim=2).flatten(0, 2), episodes, spec.way, 1)
        return Batch(batch.images, batch.support.expand(-1, -1, spec.shot), batch.query)


class ClassBatches:
    """Ordinary batches of labelled images, for a method that trains on all the classes at once.

    Episode i is replaced by as many random images, which depend only on the specification and on i. The
    classes of a pool's sources are numbered one after another, and each source is equally likely.
    """

    def __init__(self, spec: PretrainSpec, sources: Sequence[Source], compute: Compute) -> None:
        self._spec, self._sources, self._compute = spec, sources, compute
        self._stream = Stream.named("pretrain", spec.seed)
        self._labelled: list[tuple[Indices, Indices]] = []  # for each source: its images, and their classes
        self.classes = 0
        for source in sources:
            labels, classes = source.training_classes(spec)
            numbers = np.flatnonzero(np.isin(labels, classes))
            present, places = np.unique(labels[numbers], return_inverse=True)
            self._labelled.append((numbers, self.classes + places))
            self.classes += len(present)
        self.classes *= TURNS if spec.augmentation == "rotations" else 1

    def batches(self, episodes: range) -> Iterator[Batch]:
        """Yield one batch for each update."""
        spec, stream = self._spec, self._stream
        size = spec.way * (spec.shot + spec.queries)
        drawn, drawn_labels = [], []
        for source, (numbers, classes) in enumerate(self._labelled):
            places = stream.child("images", source).distinct(episodes, (size,), len(numbers)).ravel()
            drawn.append(numbers[places])
            drawn_labels.append(classes[places])
        chosen = stream.child("sources").integers(episodes, (size,), len(drawn)).ravel()
        pixels = _gather(self._spec, self._sources, drawn, chosen, self._compute)
        labels = np.stack(drawn_labels)[chosen, np.arange(len(chosen))]
        if spec.augmentation == "rotations":  # a turned class is another class
            turns = stream.child("turns").integers(episodes, (size,), TURNS).ravel()
            pixels, labels = turned(pixels, turns), TURNS * labels + turns
        per_update, firsts = size * spec.episodes_per_update, episodes[:: spec.episodes_per_update]
        for first, batch_pixels, batch_labels in zip(
            firsts, pixels.split(per_update), self._compute.indices(labels).split(per_update), strict=True
        ):
            images = as_input(batch_pixels, self._compute.dtype)
            if spec.augmentation == "crop-flip":
                images = crop_flip(images, stream.child("views", first))
            yield Batch.labelled(images, batch_labels)


def _pool(spec: PretrainSpec, source: Source) -> ClassPool | Indices:
    """Return what episodes are drawn from: classes or clusters or, where a class is one image, the images."""
    if spec.views:
        data = source.images.data
        return training_images(data, spec.seed, spec.held_out(data.info.content), spec.unlabelled)
    return ClassPool(*source.training_classes(spec), spec.shot + spec.queries)


def _gather(
    spec: PretrainSpec, sources: Sequence[Source], drawn: Sequence[Indices], chosen: Indices, compute: Compute
) -> Tensor:
    """Return the images of each row of image numbers, from the source that `chosen` names for the row.

    `drawn` has the rows of each source. If any source is in colour, grey images get three channels too.
    """
    places = [np.flatnonzero(chosen == number) for number in range(len(sources))]
    parts = []
    for source, numbers, rows in zip(sources, drawn, places, strict=True):
        images = source.images.as_pixels() if spec.views or spec.augmentation else source.images
        part = images.rows(compute.indices(numbers[rows].ravel()))
        parts.append(part.view(*numbers[rows].shape, *part.shape[1:]))
    if len(parts) == 1:
        return parts[0]
    image_shape = max(part.shape[-3:] for part in parts)
    gathered = parts[0].new_empty((*drawn[0].shape, *image_shape))
    for rows, part in zip(places, parts, strict=True):
        gathered[compute.indices(rows)] = part.expand(*part.shape[:-3], *image_shape)
    return gathered
