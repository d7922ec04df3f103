"""Images as a torch Dataset, and test episodes as its batch sampler."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, Sampler, default_collate

from fsl_tui.core.datasets.dataset import NO_LABEL, ImageSet
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices
from fsl_tui.study.exchange.episodes.draws import Draw
from fsl_tui.study.exchange.episodes.pictures import Pictures

Transform = Callable[[Image.Image], Any]


def to_tensor(image: Image.Image) -> Tensor:
    """(3, height, width) in [0, 1], as our backbones get it."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255


class Images(Dataset[tuple[Any, int]]):
    """An item is an image and its place in `class_names`, or -1 if it has no label."""

    def __init__(
        self, data: ImageSet, pictures: Pictures, numbers: Indices, transform: Transform | None
    ) -> None:
        if pictures.larger and transform is None:
            raise InputError(
                "The larger images differ in size. Give a `transform` that makes tensors of one size."
            )
        labels = data.labels[numbers]
        classes = np.unique(labels[labels != NO_LABEL])
        self.class_names = [data.info.class_names[number] for number in classes]
        self.transform = transform or to_tensor
        self._pictures, self._numbers = pictures, numbers
        self._labels: list[int] = np.where(
            labels == NO_LABEL, NO_LABEL, classes.searchsorted(labels)
        ).tolist()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self._pictures(int(self._numbers[index])).convert("RGB")), self._labels[index]

    def get_labels(self) -> list[int]:
        """As easyfsl's samplers ask of a dataset."""
        return list(self._labels)


class Task(NamedTuple):
    """One episode, in easyfsl's order. A label is a place in `classes`, which has the dataset's labels."""

    support: Tensor
    support_labels: Tensor
    queries: Tensor
    query_labels: Tensor
    classes: list[int]


class EpisodeSampler(Sampler[list[int]]):
    """A batch is an episode: its support images class by class, and then its queries, shuffled."""

    def __init__(self, draw: Draw, numbers: Indices) -> None:
        self.n_way, self.n_shot = draw.setting.n_way, draw.setting.k_shot
        self._batches = [
            numbers.searchsorted(np.concatenate([support.ravel(), draw.queries(episode)]))
            for episode, support in enumerate(draw.episodes.support)
        ]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return (batch.tolist() for batch in self._batches)

    def episodic_collate_fn(self, items: Sequence[tuple[Any, int]]) -> Task:
        images, known = default_collate([image for image, _ in items]), self.n_way * self.n_shot
        classes = [label for _, label in items[: known : self.n_shot]]
        labels = torch.tensor([classes.index(label) for _, label in items])
        return Task(images[:known], labels[:known], images[known:], labels[known:], classes)
