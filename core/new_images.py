"""How much a mean accuracy depends on which images a dataset happens to have.

Episodes reuse a dataset's images, so more episodes don't average that luck out (Lafargue et al. 2024). Its
variance is the sum of the images' squared influences, as in a jackknife. An image's influence is estimated
from the answers in the episodes that have it, as a query or as a support image. Squaring such an estimate
would also count the noise of the episodes, so only the products of *different* episodes are kept.

With several seeds, only the products of different seeds are kept. The rest is already in the spread between
the seeds, which have other test classes. So either way, the result adds to the usual interval's variance.

It errs on the wide side for a difference on very small classes. It is rough if few episodes share an image,
and too narrow if a class has only one image more than the shot.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.episodes import Episodes
from fsl_tui.core.randomness import Indices

Floats = NDArray[np.float64]
_Z = 1.959963984540054  # the normal distribution at 97.5%


@dataclass(frozen=True, eq=False)
class Marks:
    """A mark for each query: 1 if a run got it right and else 0, or any weighted sum of several runs'."""

    episodes: Episodes
    values: Floats  # (queries,), by episode and true class


def image_ci95(seeds: Sequence[Sequence[Marks]], labels: Indices) -> float:
    """Return the 95% half-width that other images of the same classes would add to a mean mark.

    The mean is over `seeds`, and a seed's marks are added up. `labels` has the class of each image.
    """
    sizes = np.bincount(labels)
    uses = []
    for number, seed in enumerate(seeds):
        for episode, *use in (_influences(marks, sizes) for marks in seed):
            uses.append((np.full_like(episode, number) if len(seeds) > 1 else episode, *use))
    groups, images, influences = map(np.concatenate, zip(*uses, strict=True))

    def squares(group: Indices) -> float:
        """Sum each image's influences within a group, centre the sums in their class, and add the squares."""
        cells, cell = np.unique(group * len(labels) + images, return_inverse=True)
        sums, classes = np.bincount(cell, influences), labels[cells % len(labels)]
        pools, pool = np.unique(cells // len(labels) * len(sizes) + classes, return_inverse=True)
        n = sizes[pools % len(sizes)]
        centred = np.bincount(pool, sums**2) - np.bincount(pool, sums) ** 2 / n
        return float((centred * n / (n - 1)).sum())

    if not (others := int(groups.max())):
        return 0.0
    products = (squares(np.zeros_like(groups)) - squares(groups)) * (others + 1) / others
    return float(_Z * max(products, 0) ** 0.5 / len(seeds))


def _influences(marks: Marks, sizes: Indices) -> tuple[Indices, Indices, Floats]:
    """Return the episode, the image and its share of the influence, for each use of an image.

    A query answers for its own mark, and a support image for all of its episode's. Where an image is absent,
    another of its class takes its place, which hides part of its influence. The factors undo that for an
    additive influence: a mark rests on `shot` images of each class, and on one more of the query's.
    """
    episodes, real = marks.episodes, marks.episodes.real
    weights = real / (len(episodes) * episodes.counts.sum(1))[:, None, None]
    values = np.zeros(real.shape)
    values[real] = marks.values
    residuals = weights * (values - (weights * values).sum())  # (episodes, way, slots)
    n, shot = sizes[episodes.classes][..., None], episodes.support.shape[2]
    own_factor, other_factor = (n - 1) / np.maximum(n - shot - 1, 1), (n - 1) / (n - shot)
    own = residuals.sum(2, keepdims=True)
    support = own_factor * own + other_factor * (own.sum(1, keepdims=True) - own)
    images = np.concatenate([episodes.support, episodes.query], 2)
    influences = np.concatenate([support.repeat(shot, 2), own_factor * residuals], 2)
    used = np.concatenate([np.ones_like(episodes.support, bool), real], 2)
    return used.nonzero()[0], images[used], influences[used]
