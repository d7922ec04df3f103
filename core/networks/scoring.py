"""A head on features that are looked up by image number, for a block of episodes at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.episodes import Episodes
from fsl_tui.core.engine.evaluation import by_head
from fsl_tui.core.engine.features import EpisodeFeatures
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.engine.scores import score
from fsl_tui.core.learners.heads.asking import Head
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.outcomes import Scores

_VALUES_AT_ONCE = 2**25  # all the pixels of a large dataset, as float32, wouldn't fit in memory

Lookup = Callable[[Indices], Tensor]  # gives (images, height, width, channels)


@dataclass
class _Block(Monitor):
    """Reports a block's progress as a part of the whole."""

    whole: Monitor
    number: int
    blocks: int

    def advance(self, done: int, total: int) -> None:
        self.whole.advance(self.number * total + done, self.blocks * total)

    def log(self, message: str) -> None:
        if self.number == 0:
            self.whole.log(message)


def evaluate(features: Lookup, episodes: Episodes, head: Head, compute: Compute, monitor: Monitor) -> Scores:
    return score(episodes, [answers(features, episodes, head, compute, monitor)], head.transductive)


def answers(features: Lookup, episodes: Episodes, head: Head, compute: Compute, monitor: Monitor) -> Indices:
    most_images = _VALUES_AT_ONCE // features(episodes.support[0, 0, :1]).numel()
    per_episode = episodes.support[0].size + episodes.query[0].size
    size = len(episodes) if len(_used(episodes)) <= most_images else max(1, most_images // per_episode)
    starts, given = range(0, len(episodes), size), []
    for number, start in enumerate(starts):
        block = episodes[start : start + size]
        used = _used(block)
        support, query = (compute.indices(np.searchsorted(used, own)) for own in (block.support, block.query))
        found = EpisodeFeatures(block, features(used).to(compute.device), support, query)
        given.append(by_head(head, found, _Block(monitor, number, len(starts))))
    return np.concatenate(given)


def _used(episodes: Episodes) -> Indices:
    return np.union1d(episodes.support, episodes.query)
