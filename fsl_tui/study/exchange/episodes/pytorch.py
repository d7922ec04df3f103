"""Episodes for a model in the user's own process: a torch Dataset, a batch sampler, and calls to a function.

The function never sees a query's label.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import Dataset, Sampler, default_collate

from fsl_tui.core.datasets.dataset import NO_LABEL, ImageSet
from fsl_tui.core.errors import InputError
from fsl_tui.core.learners.heads.calling import agree
from fsl_tui.core.parts.contracts import globals_kept, seed_globals, shape_of
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.statistics import Accuracies
from fsl_tui.study.exchange.episodes.draws import Draw, ImageLoader

Transform = Callable[[Image.Image], Any]
Predict = Callable[[Tensor, Tensor, Tensor], Any]  # (support, labels, queries) -> scores, or labels
_CHECKED_EPISODES = 3  # in which a function is checked for using the other queries


def to_tensor(image: Image.Image) -> Tensor:
    """Return the image as our backbones get it: (3, height, width) in [0, 1]."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255


class ImageDataset(Dataset[tuple[Any, int]]):
    """An item is an image and its place in `class_names`, or -1 if it has no label."""

    def __init__(
        self, data: ImageSet, loader: ImageLoader, numbers: Indices, transform: Transform | None
    ) -> None:
        if loader.larger and transform is None:
            raise InputError(
                "The larger images differ in size. Give a `transform` that makes tensors of one size."
            )
        labels = data.labels[numbers]
        classes = np.unique(labels[labels != NO_LABEL])
        places = np.where(labels == NO_LABEL, NO_LABEL, classes.searchsorted(labels))
        self.class_names = [data.info.class_names[number] for number in classes]
        self.transform = transform or to_tensor
        self._loader, self._numbers = loader, numbers
        self._labels: list[int] = places.tolist()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self._loader(int(self._numbers[index])).convert("RGB")), self._labels[index]

    def get_labels(self) -> list[int]:
        """Return every item's label. easyfsl's samplers call this."""
        return list(self._labels)


class EpisodeBatch(NamedTuple):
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

    def episodic_collate_fn(self, items: Sequence[tuple[Any, int]]) -> EpisodeBatch:
        images, split = default_collate([image for image, _ in items]), self.n_way * self.n_shot
        classes = [label for _, label in items[: split : self.n_shot]]
        labels = torch.tensor([classes.index(label) for _, label in items])
        return EpisodeBatch(images[:split], labels[:split], images[split:], labels[split:], classes)


def predict_episodes(
    predict: Predict,
    draw: Draw,
    batches: Iterable[EpisodeBatch],
    transductive: bool,
    stored: Accuracies | None,
) -> Indices:
    """Return a function's answers, shaped like the episodes' `query`. Its errors keep their traceback.

    This stops at the first episode whose accuracy differs from `stored`, so no long run ends in a refusal.
    """
    _check_signature(predict)
    answers, episodes_to_check = np.zeros_like(draw.episodes.query), 0 if transductive else _CHECKED_EPISODES
    with globals_kept():
        seed_globals(Stream.named("outside", draw.seed))  # a transform may draw before the first call
        for episode, batch in enumerate(batches):
            call = _EpisodeCall(predict, batch, Stream.named("outside", draw.seed, episode), episode)
            output = call(batch.queries)
            if episode < episodes_to_check and not call.check_inductive(output):
                episodes_to_check = 0
            labels = output.argmax(1) if output.ndim == 2 else output
            answers[episode].flat[draw.slots(episode)] = labels.numpy()
            only = slice(episode, episode + 1)
            if stored is not None and draw.episodes[only].accuracy(answers[only]) != stored[only]:
                raise call.error(
                    "gave other answers than those that are stored under its name. Choose another name, or "
                    "pass replace=True"
                )
    return answers


def _check_signature(predict: Predict) -> None:
    try:
        inspect.signature(predict.forward if isinstance(predict, nn.Module) else predict).bind(*range(3))
    except TypeError:
        raise InputError(
            "`score` needs a function of three arguments: the support images, their labels and the query "
            "images. To use a network, call it inside such a function."
        ) from None
    except ValueError:  # compiled code may have no signature
        pass


@dataclass(frozen=True)
class _EpisodeCall:
    """Calls the user's function on one episode's support set, always with the same random state."""

    predict: Predict
    batch: EpisodeBatch
    stream: Stream
    episode: int

    def __call__(self, queries: Tensor) -> Tensor:
        """Return the function's scores of (queries, way), or its labels of (queries,)."""
        way = len(self.batch.classes)
        seed_globals(self.stream)
        returned = self.predict(
            self.batch.support.clone(), self.batch.support_labels.clone(), queries.clone()
        )
        try:
            output = torch.as_tensor(returned).detach().cpu().double().clone()
        except (TypeError, ValueError, RuntimeError):
            output = torch.empty(())
        if output.shape not in ((len(queries), way), (len(queries),)):
            raise self.error(
                f"returned {shape_of(returned)}. It must return scores of ({len(queries)}, {way}), or a "
                f"label for each of the {len(queries)} queries"
            )
        if output.isnan().any():
            raise self.error("returned NaN")
        if output.ndim == 1 and not torch.isin(output, torch.arange(way)).all():
            raise self.error(f"returned a label that isn't one of the support set's, 0 to {way - 1}")
        return output

    def check_inductive(self, output: Tensor) -> bool:
        """Replace half of the queries, and raise an error if the output for the other half changes.

        Return False if this can't be judged, because the function's output is random.
        """
        queries, kept = self.batch.queries, (len(output) + 1) // 2
        among_others = torch.cat([queries[:kept], self.batch.support[:1].expand_as(queries[kept:])])
        if _same(self(among_others)[:kept], output[:kept]):
            return True
        if _same(self(queries), output):
            raise self.error(
                "gave a query another answer when the other queries changed. If that is meant, pass "
                "transductive=True. If not, call model.eval() first, since BatchNorm mixes a batch's images"
            )
        warnings.warn(
            "The function answers the same question differently each time, so it can't be checked for using "
            "the other queries. If it does use them, pass transductive=True.",
            stacklevel=4,
        )
        return False

    def error(self, what: str) -> InputError:
        return InputError(f"In episode {self.episode}, the function {what}. Nothing was stored.")


def _same(one: Tensor, other: Tensor) -> bool:
    return agree(one, other) if one.ndim == 2 else torch.equal(one, other)
