"""One seed's test episodes of a target, for a model that runs in the user's own Python."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fsl_tui.core.errors import InputError
from fsl_tui.study.exchange.episodes.draws import Selection, images_of
from fsl_tui.study.exchange.episodes.embeddings import Embeddings
from fsl_tui.study.exchange.episodes.exchange import DEFAULT_HEAD, Exchange
from fsl_tui.study.exchange.episodes.storing import Scored, earlier
from fsl_tui.study.results.labels import task_label

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

    from fsl_tui.study.exchange.episodes.functions import Predict
    from fsl_tui.study.exchange.episodes.loaders import EpisodeSampler, Images, Transform


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class EpisodeSet:
    """`Lab.episodes` makes it. A `transform` gets a Pillow image in RGB.

    Without one, an image is a tensor of (3, size, size) in [0, 1], as our own backbones get it.
    """

    def __init__(self, exchange: Exchange, selection: Selection) -> None:
        self._exchange, self._selection = exchange, selection
        self._draw, *others = exchange.draw(selection)
        if others:
            raise InputError("Lab.episodes takes one way, shot, seed and imbalance. Call it once for each.")
        self._numbers = images_of([self._draw])

    def __len__(self) -> int:
        return len(self._draw.episodes)

    def __repr__(self) -> str:
        own = self._draw
        return f"<{len(self):,} episodes of {own.target.name}, {task_label(own.setting)}, seed {own.seed}>"

    def dataset(self, transform: "Transform | None" = None) -> "Images":
        """A torch Dataset of (image, label), with each of the episodes' images once."""
        from fsl_tui.study.exchange.episodes.loaders import Images

        pictures = self._exchange.pictures(self._selection, self._draw.target)
        return Images(self._draw.data, pictures, self._numbers, transform)

    def sampler(self) -> "EpisodeSampler":
        """The `batch_sampler` of `dataset()`. A batch is the support images by class, then the queries."""
        from fsl_tui.study.exchange.episodes.loaders import EpisodeSampler

        return EpisodeSampler(self._draw, self._numbers)

    def loader(self, transform: "Transform | None" = None, **options: Any) -> "DataLoader[Any]":
        """A DataLoader of (support, support_labels, queries, query_labels, classes), as easyfsl takes it.

        `options` are a DataLoader's.
        """
        from torch.utils.data import DataLoader

        sampler = self.sampler()
        return DataLoader(
            self.dataset(transform), batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn, **options
        )

    def training(self, source: str | None = None, transform: "Transform | None" = None) -> "Images":
        """What our runs of this seed pre-train on: the target's other classes, or those of `source`."""
        return self._side(source, transform, validation=False)

    def validation(self, source: str | None = None, transform: "Transform | None" = None) -> "Images":
        """The classes on which our runs choose their checkpoint."""
        if not self._draw.setting.protocol:
            raise InputError('The paper\'s protocol has no validation classes. Pass protocol="standard".')
        return self._side(source, transform, validation=True)

    def export(self, folder: str | Path, sources: Iterable[str] = ()) -> None:
        """As `fsl-tui episodes export`."""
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

        It returns scores of (queries, way), or a label for each query.

        The result has the stored run's `run_id`, `accuracy` and `ci95`. The global random generators are
        seeded for each episode, and restored afterwards. Unless `transductive` is True, the first three
        episodes are asked again with other queries, and a function whose answers change is refused.
        """
        from fsl_tui.study.exchange.episodes.functions import by_function

        if not callable(predict):
            raise InputError('score takes the function first, and then its name: score(predict, "mine").')
        entry = self._exchange.entry(arch, name, transductive, replace)
        stored = earlier(self._exchange.database, entry, self._draw)
        predicted = by_function(predict, self._draw, self.loader(transform), transductive, stored)
        (scored,) = self._exchange.store(entry, [self._draw], [predicted])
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
        entry = self._exchange.entry(arch, name, transductive, replace)
        values = embeddings.detach().cpu().float() if hasattr(embeddings, "detach") else embeddings
        found = Embeddings.of(self._numbers, np.asarray(values), "`embeddings`")
        chosen = self._exchange.heads([heads] if isinstance(heads, str) else heads, sets)
        return self._exchange.store_by_heads(entry, [self._draw], found, chosen)

    def _side(self, typed: str | None, transform: "Transform | None", validation: bool) -> "Images":
        from fsl_tui.study.exchange.episodes.loaders import Images

        source = self._exchange.source(self._selection, [self._draw], typed or self._draw.target.name, warn)
        side = source.sides[self._draw.seed]
        return Images(source.data, source.pictures, side.validation if validation else side.train, transform)
