"""Cross-validation on the examples: the scores that each gets from a head that has seen nothing of it."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.classifier.examples import USERS, Examples
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.head import SHIPPED, Recipe, Support, fit_head, turns
from fsl_tui.core.classifier.novelty import Neighbourhood
from fsl_tui.core.datasets.items import Origin

_MANY_IMAGES = 400
_MOST_FOLDS, _FOLDS_OF_MANY = 10, 4
NEVER = -1


@dataclass(frozen=True)
class HeldOut:
    """The examples that could be held out. Every tensor has a row for each."""

    numbers: Tensor  # among all examples
    labels: Tensor
    counts: Tensor  # a burst's sum to 1
    clusters: Tensor
    scores: Tensor
    novelty: Tensor
    halved: Tensor  # the answer of a head that had half as many examples
    share: float  # of the examples that a fold's head had
    halved_share: float


@dataclass(frozen=True)
class Strangers:
    """Examples, as a head that lacks their class sees them."""

    scores: Tensor
    novelty: Tensor


def folds(labels: Tensor, clusters: Tensor) -> Tensor:
    """Each image's fold. A cluster stays whole, and goes where its classes are rarest.

    No fold takes a class's last image, so a cluster that holds a whole class is NEVER held out.
    StratifiedGroupKFold would hold it out, and refuses more folds than the classes can fill.
    """
    contents = torch.zeros(int(clusters.max()) + 1, int(labels.max()) + 1).index_add_(
        0, clusters, F.one_hot(labels).float()
    )
    taken = torch.zeros(_MOST_FOLDS if len(labels) <= _MANY_IMAGES else _FOLDS_OF_MANY, contents.shape[1])
    sizes, fold_of = contents.sum(0), torch.full([len(contents)], NEVER)
    for cluster in contents.sum(1).argsort(descending=True, stable=True).tolist():
        own = contents[cluster]
        if (allowed := (taken + own < sizes).all(1)).any():
            fold_of[cluster] = fold = (taken @ own).masked_fill(~allowed, torch.inf).argmin()
            taken[fold] += own
    return fold_of[clusters]


def cross_validated(
    examples: Examples, support: Support, recipe: Recipe = SHIPPED
) -> tuple[HeldOut | None, Support]:
    """Test on the independently labelled examples, and also return what the folds learnt from.

    A model is right on its own guesses by definition, and corrections are its hardest cases, so neither is
    tested. Nor do folds learn from guesses, which would pass on the labels of the held-out examples, except
    in a class that has nothing else.
    """
    users = examples.having(*USERS)
    used = (users | ~torch.isin(support.labels, support.labels[users])).nonzero()[:, 0]
    clusters, tested = examples.clusters(support.bursts)[used], examples.having(Origin.INDEPENDENT)[used]
    support = support if len(used) == len(users) else support.only(used)
    held = held_out(support, clusters, recipe, tested)
    return held and replace(held, numbers=used[held.numbers]), support


def held_out(
    support: Support, clusters: Tensor, recipe: Recipe = SHIPPED, tested: Tensor | bool = True
) -> HeldOut | None:
    """Each fold centres and weighs the features anew. None if no `tested` image can be held out."""
    fold, labels, counts = folds(support.labels, clusters), support.labels, support.counts
    held = ((fold != NEVER) & tested).nonzero()[:, 0]
    if not len(held):
        return None
    scores, halved = torch.zeros(2, len(labels), int(labels.max()) + 1)
    shares, novelty = torch.zeros(2, len(labels)), torch.zeros(len(labels))
    for number in fold[held].unique():
        out, known = fold == number, (fold != number).nonzero()[:, 0]
        asked, half = support.only(out).features, _half(support, known[clusters[known].argsort(stable=True)])
        scores[out], novelty[out] = _answered(support.only(known), asked, recipe)
        halved[out] = (
            scores[out] if len(half) == len(known) else fit_head(support.only(half), recipe).scores(asked)
        )
        shares[:, out] = torch.stack([counts[known].sum(), counts[half].sum()])[:, None] / counts.sum()
    share, halved_share = shares[:, held].mean(1).tolist()
    return HeldOut(
        held,
        labels[held],
        counts[held],
        clusters[held],
        scores[held],
        novelty[held],
        halved[held].argmax(1),
        share,
        halved_share,
    )


def as_strangers(support: Support, recipe: Recipe = SHIPPED) -> Strangers | None:
    """Classes are left out in turn. None if there are only two."""
    if (classes := int(support.labels.max()) + 1) < 3:
        return None
    rounds = min(classes, _MOST_FOLDS if len(support.labels) <= _MANY_IMAGES else _FOLDS_OF_MANY)
    scores, novelty = [], []
    for left_out in (torch.arange(first, classes, rounds) for first in range(rounds)):
        asked = support.only(torch.isin(support.labels, left_out)).features
        own, novel = _answered(support.without(left_out), asked, recipe)
        scores.append(F.pad(own, (0, len(left_out)), value=-torch.inf))
        novelty.append(novel)
    return Strangers(torch.cat(scores), torch.cat(novelty))


def _answered(support: Support, asked: Features, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Scores and novelty."""
    head = fit_head(support, recipe)
    scores = head.scores(asked)
    return scores, Neighbourhood(head, support).measure(asked, scores)[0]


def _half(support: Support, known: Tensor) -> Tensor:
    """The first half of each class's bursts, rounded up."""
    labels, bursts = support.labels[known], support.bursts[known]
    first = turns(bursts) == 0
    kept = 2 * turns(labels[first]) < labels[first].bincount()[labels[first]]
    return known[torch.isin(bursts, bursts[first][kept])]
