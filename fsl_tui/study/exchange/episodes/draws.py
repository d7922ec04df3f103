"""Which test episodes go out, in a form that any workspace with the same dataset can draw again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fsl_tui.core.datasets import splits
from fsl_tui.core.datasets.dataset import Dataset, ImageSet
from fsl_tui.core.engine.episodes import Episodes, target_episodes
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.base import ALGORITHM_VERSION, Spec
from fsl_tui.core.specs.published import ImageView
from fsl_tui.core.specs.runs import Setting
from fsl_tui.study.jobs import protocol

MAX_ROWS = 10_000_000  # of episodes.csv: one for each image of each episode


class Selection(Spec):
    """Every setting with every seed. Their episodes are numbered through, from 0."""

    format: Literal[1] = 1
    algorithm_version: int = ALGORITHM_VERSION
    target: str
    content: str
    stored_size: int
    settings: Annotated[tuple[Setting, ...], Field(min_length=1)]
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**32)], ...], Field(min_length=1)]
    larger: bool  # whether the published networks' images were asked for
    view: ImageView
    versions: str | None = None  # the digest of the target's sets of versions, if they are kept apart

    def draw(self, target: Dataset, data: ImageSet) -> list["Draw"]:
        each = sum(s.test_episodes * s.n_way * (s.k_shot + s.test_queries) for s in self.settings)
        if (rows := each * len(self.seeds)) > MAX_ROWS:
            raise InputError(
                f"These episodes have {rows:,} images between them, and the limit is {MAX_ROWS:,}. "
                "Take fewer seeds, shots or episodes at a time."
            )
        if self.versions not in (None, target.info.versions_digest):
            raise InputError(
                f"These episodes keep apart other versions of one image than {target.name} has here. Use the "
                "workspace that exported them, or a new one with the same files under the same file names."
            )
        data = replace(data, info=target.info if self.versions else target.info.without_versions)
        draws, first = [], 0
        for setting, seed in product(self.settings, self.seeds):
            if reason := splits.why_no_test_episodes(
                replace(target, info=data.info), seed, setting.n_way, setting.k_shot
            ):
                raise InputError(reason)
            episodes = target_episodes(data, protocol.test_episodes(target, seed, setting))
            draws.append(Draw(target, data, setting, seed, episodes, first, self.view))
            first += len(episodes)
        return draws


@dataclass(frozen=True, eq=False)
class Draw:
    """The test episodes of one setting and seed, which make one run."""

    target: Dataset
    data: ImageSet
    setting: Setting
    seed: int
    episodes: Episodes
    first: int  # the number of its first episode in the selection
    view: ImageView

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self.episodes))

    def slots(self, episode: int) -> Indices:
        """Its real queries' places in its flattened `query`, shuffled so as to give no class away."""
        return np.asarray(self._order[episode, : self.episodes.counts[episode].sum()])

    def queries(self, episode: int) -> Indices:
        return self.episodes.query[episode : episode + 1].take(self.slots(episode))

    @cached_property
    def _order(self) -> Indices:
        real = self.episodes.real.reshape(len(self.episodes), -1)
        *task, _ = self.setting.task  # exported folders have this order, whatever the kind of draw
        stream = Stream.named("outside", self.target.info.content, self.seed, *map(str, task))
        return np.lexsort((stream.bits(np.arange(len(real)), real.shape[1:]), ~real))


def images_of(draws: Sequence[Draw]) -> Indices:
    """Each once, in order."""
    parts = [part.ravel() for draw in draws for part in (draw.episodes.support, draw.episodes.query)]
    return np.flatnonzero(np.bincount(np.concatenate(parts)))
