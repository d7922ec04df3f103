"""Score a head on features that need no training: a published network's, a user's file of them, or pixels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsl_tui.core.answers import score
from fsl_tui.core.devices import CPU_FLOAT32, Compute
from fsl_tui.core.engine.evaluation import by_head
from fsl_tui.core.engine.features import EpisodeFeatures
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.learners.heads.calling import Head
from fsl_tui.core.monitor import Monitor
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.outcomes import Scores
from fsl_tui.core.specs.published import NEAREST_MEAN
from fsl_tui.core.statistics import Accuracies

_VALUES_AT_ONCE = 2**25  # all the pixels of a large dataset, as float32, wouldn't fit in memory

Lookup = Callable[[Indices], Tensor]  # from the numbers of images to (images, height, width, channels)


def evaluate(features: Lookup, episodes: Episodes, head: Head, compute: Compute, monitor: Monitor) -> Scores:
    """Return the head's scores on the episodes."""
    return score(episodes, [answers(features, episodes, head, compute, monitor)], head.transductive)


def raw_pixel_accuracies(pixels: NDArray[np.uint8], episodes: Episodes) -> Accuracies:
    """Return each episode's accuracy under `--published pixels`. pixels: (images, size, size, channels)."""

    def features(numbers: Indices) -> Tensor:
        return torch.from_numpy(pixels[numbers]) / 255

    return episodes.accuracy(
        answers(features, episodes, Head.load(NEAREST_MEAN, None), CPU_FLOAT32, Monitor())
    )


def answers(features: Lookup, episodes: Episodes, head: Head, compute: Compute, monitor: Monitor) -> Indices:
    """Return the class that the head gives each query. Many episodes are answered block by block."""
    most_images = _VALUES_AT_ONCE // features(episodes.support[0, 0, :1]).numel()
    per_episode = episodes.support[0].size + episodes.query[0].size
    size = len(episodes) if len(_used(episodes)) <= most_images else max(1, most_images // per_episode)
    starts, answered = range(0, len(episodes), size), []
    for number, start in enumerate(starts):
        block = episodes[start : start + size]
        used = _used(block)
        support, query = (
            compute.indices(np.searchsorted(used, images)) for images in (block.support, block.query)
        )
        looked_up = EpisodeFeatures(block, features(used).to(compute.device), support, query)
        answered.append(by_head(head, looked_up, _BlockMonitor(monitor, number, len(starts))))
    return np.concatenate(answered)


def _used(episodes: Episodes) -> Indices:
    return np.union1d(episodes.support, episodes.query)


@dataclass
class _BlockMonitor(Monitor):
    """Reports a block's progress as a part of the whole."""

    whole: Monitor
    number: int
    blocks: int

    def advance(self, done: int, total: int) -> None:
        self.whole.advance(self.number * total + done, self.blocks * total)

    def log(self, message: str) -> None:
        if self.number == 0:
            self.whole.log(message)
