"""The batch of images that one update trains on."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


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
