"""One seed's test episodes of a target, for a model that runs in the user's own Python."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fsl_tui.core.errors import InputError
from fsl_tui.study.exchange.episodes.answer_files import OutsideEmbeddings
from fsl_tui.study.exchange.episodes.draws import EpisodeSelection, ImageLoader, images_of
from fsl_tui.study.exchange.episodes.exchange import Exchange
from fsl_tui.study.exchange.episodes.submission import DEFAULT_HEAD, Scored
from fsl_tui.study.results.labels import task_label

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from fsl_tui.study.exchange.episodes.pytorch import EpisodeSampler, ImageDataset, Predict, Transform


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class EpisodeSet:
    """The test episodes of one target, setting and seed, from `Lab.episodes`.

    A `transform` gets a Pillow image in RGB. Without one, an image is a tensor of (3, size, size) in [0, 1],
    as our own backbones get it.
    """

    def __init__(self, exchange: Exchange, selection: EpisodeSelection) -> None:
        self._exchange, self._selection = exchange, selection
        self._draw, *others = exchange.draw(selection)
        if others:
            raise InputError("Lab.episodes takes one way, shot, seed and imbalance. Call it once for each.")
        self._numbers = images_of([self._draw])

    def __len__(self) -> int:
        return len(self._draw.episodes)

    def __repr__(self) -> str:
        draw = self._draw
        return f"<{len(self):,} episodes of {draw.target.name}, {task_label(draw.setting)}, seed {draw.seed}>"

    def dataset(self, transform: "Transform | None" = None) -> "ImageDataset":
        """Return a torch Dataset of (image, label), with each of the episodes' images once."""
        from fsl_tui.study.exchange.episodes.pytorch import ImageDataset

        loader = ImageLoader.of(self._exchange.files, self._draw.target, self._selection)
        return ImageDataset(self._draw.data, loader, self._numbers, transform)

    def sampler(self) -> "EpisodeSampler":
        """Return a `batch_sampler` for `dataset()`. A batch is the support set by class, then the queries."""
        from fsl_tui.study.exchange.episodes.pytorch import EpisodeSampler

        return EpisodeSampler(self._draw, self._numbers)

    def loader(self, transform: "Transform | None" = None, **options: Any) -> "DataLoader[Any]":
        """Return a DataLoader of (support, support_labels, queries, query_labels, classes), as for easyfsl.

        `options` are passed to the DataLoader.
        """
        from torch.utils.data import DataLoader

        sampler = self.sampler()
        return DataLoader(
            self.dataset(transform), batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn, **options
        )

    def training(self, source: str | None = None, transform: "Transform | None" = None) -> "ImageDataset":
        """Return the images that our runs of this seed pre-train on: the target's, or those of `source`."""
        return self._source_images(source, transform, "train")

    def validation(self, source: str | None = None, transform: "Transform | None" = None) -> "ImageDataset":
        """Return the images of the classes on which our runs choose their checkpoint."""
        if not self._draw.setting.protocol:
            raise InputError('The paper\'s protocol has no validation classes. Pass protocol="standard".')
        return self._source_images(source, transform, "validation")

    def export(self, folder: str | Path, sources: Iterable[str] = ()) -> None:
        """Write the episodes to a folder, as `fsl-tui episodes export` does."""
        named = [sources] if isinstance(sources, str) else sources
        self._exchange.export(self._selection, Path(folder).expanduser(), named, warn)

    def score(
        self,
        predict: "Predict",
        arch: str,
        *,
        transform: "Transform | None" = None,
        transductive: bool = False,
        name: str | None = None,
        replace: bool = False,
    ) -> Scored:
        """Store the answers of `predict(support, labels, queries)` as a run of `arch`, in the study `name`.

        `predict` returns scores of (queries, way), or a label for each query.

        The result has the stored run's `run_id`, `accuracy` and `ci95`. The global random generators are
        seeded for each episode, and restored afterwards. Unless `transductive` is True, the first three
        episodes are asked again with other queries, and a function whose answers change is refused.
        """
        from fsl_tui.study.exchange.episodes.pytorch import predict_episodes

        if not callable(predict):
            raise InputError('score takes the function first, and then its name: score(predict, "mine").')
        submission = self._exchange.submission(arch, name, transductive, replace)
        stored = submission.stored_accuracies(self._draw)
        predicted = predict_episodes(predict, self._draw, self.loader(transform), transductive, stored)
        (scored,) = submission.store_predictions([self._draw], [predicted])
        if scored.accuracy + 2 * (scored.ci95 or 1) < 1 / self._draw.setting.n_way:
            warn(f"{scored.accuracy:.1%} is below chance. The highest score wins, so negate any distances.")
        return scored

    def score_embeddings(
        self,
        embeddings: Any,
        arch: str,
        heads: str | Sequence[str] = DEFAULT_HEAD,
        *,
        sets: Mapping[str, Any] | Sequence[str] = (),
        transductive: bool = False,
        name: str | None = None,
        replace: bool = False,
    ) -> list[Scored]:
        """Run our heads on an array or tensor that has a row for each item of `dataset()`."""
        submission = self._exchange.submission(arch, name, transductive, replace)
        values = embeddings.detach().cpu().float() if hasattr(embeddings, "detach") else embeddings
        checked = OutsideEmbeddings.of(self._numbers, np.asarray(values), "`embeddings`")
        chosen = submission.find_heads([heads] if isinstance(heads, str) else heads, sets)
        return submission.store_embeddings([self._draw], checked, chosen)

    def _source_images(self, typed: str | None, transform: "Transform | None", side: str) -> "ImageDataset":
        from fsl_tui.study.exchange.episodes.pytorch import ImageDataset

        source = self._exchange.source(self._selection, [self._draw], typed or self._draw.target.name, warn)
        return ImageDataset(source.data, source.loader, source.splits[self._draw.seed][side], transform)
