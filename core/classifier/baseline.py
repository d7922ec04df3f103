"""`fit`'s default classifier as a row of a study: it is fitted to each episode's support set, as to examples.

It has the members and the head of `fit` without options, and shares its cache of features.
"""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fsl_tui.core.classifier.features import CLASSICAL, CLASSICAL_SIDE, DINO, Features, joined
from fsl_tui.core.classifier.head import SupportSet, fit_head
from fsl_tui.core.classifier.members import Ensemble, Member, MemberKind, MemberSpec
from fsl_tui.core.devices import Compute
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.networks import dinov2
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.published import USUAL_SIZE

_MOST_HELD, _MOST_CACHED = 4000, 20_000  # images, of 48 kB each: in memory, and added to the cache


def default_members(folder: Path, compute: Compute) -> Ensemble:
    """Return the classical features and DINOv2, whose files are in `folder`."""
    weights = {
        name: values.half().contiguous() for name, values in dinov2.load_weights(USUAL_SIZE, folder).items()
    }
    classical = MemberSpec(name=CLASSICAL, kind=MemberKind.CLASSICAL, size=CLASSICAL_SIDE)
    dino = MemberSpec(name=DINO, kind=MemberKind.DINOV2, size=USUAL_SIZE)
    return Ensemble([Member(classical, {}, compute), Member(dino, weights, compute)])


def fitted_answers(
    members: Ensemble,
    picture: Callable[[int], Image.Image],
    episodes: Episodes,
    cache: FeatureCache,
    monitor: Monitor,
) -> Indices:
    """Return the class that the classifier gives each query, shaped like `episodes.query`."""

    @lru_cache(_MOST_HELD)
    def embedded(number: int) -> Features:
        """One image at a time, so that its features don't depend on what the cache holds of others."""
        keep = embedded.cache_info().misses <= _MOST_CACHED
        (features,) = members.batches([members.prepare(picture(number))], cache, keep)
        return features

    _, way, shot = episodes.support.shape
    labels, given = torch.arange(way).repeat_interleave(shot), np.zeros_like(episodes.query)
    for number in range(len(episodes)):
        support, queries = (
            joined(*map(embedded, images[number].ravel().tolist()))
            for images in (episodes.support, episodes.query)
        )
        head = fit_head(SupportSet(support, labels, bursts=torch.arange(len(labels))))
        given[number] = head.scores(queries).argmax(1).view(way, -1).numpy()
        monitor.advance(number + 1, len(episodes))
    return given
