"""Cross-validation: the scores that each example gets from a head that has seen nothing of it."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.classifier.examples import USER_ORIGINS, Examples
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.head import DEFAULT_SETTINGS, HeadSettings, SupportSet, fit_head, rank_within
from fsl_tui.core.classifier.novelty import NoveltyScorer
from fsl_tui.core.datasets.items import Origin

NEVER = -1  # the fold of an image that can't be held out


@dataclass(frozen=True)
class HeldOut:
    """The examples that could be held out. Every tensor has a row for each."""

    numbers: Tensor  # among all examples
    labels: Tensor
    counts: Tensor  # those of a burst sum to 1
    clusters: Tensor
    scores: Tensor
    novelty: Tensor
    halved: Tensor  # the answer of a head that had half as many examples
    share: float  # of the examples, that a fold's head had
    halved_share: float


@dataclass(frozen=True)
class HeldOutClasses:
    """The examples as heads that lack their class see them. They stand for images of unknown classes."""

    scores: Tensor
    novelty: Tensor


def cross_validate(
    examples: Examples, support: SupportSet, settings: HeadSettings = DEFAULT_SETTINGS
) -> tuple[HeldOut | None, SupportSet]:
    """Test on the independently labelled examples. Also return the part of `support` that folds learnt from.

    A model is right on its guesses by definition, and corrections are its hardest cases, so neither is
    tested. Nor do folds learn from guesses, which would pass on the labels of the held-out examples, except
    in a class that has nothing else.
    """
    from_user = examples.has_origin(*USER_ORIGINS)
    used = (from_user | ~torch.isin(support.labels, support.labels[from_user])).nonzero()[:, 0]
    clusters, tested = examples.clusters(support.bursts)[used], examples.has_origin(Origin.INDEPENDENT)[used]
    support = support if len(used) == len(from_user) else support.only(used)
    held = hold_out(support, clusters, settings, tested)
    return held and replace(held, numbers=used[held.numbers]), support


def hold_out(
    support: SupportSet,
    clusters: Tensor,
    settings: HeadSettings = DEFAULT_SETTINGS,
    tested: Tensor | bool = True,
) -> HeldOut | None:
    """Hold out each fold in turn, and repeat all the fitting. None if no `tested` image can be held out."""
    folds, labels, counts = assign_folds(support.labels, clusters), support.labels, support.counts
    held = ((folds != NEVER) & tested).nonzero()[:, 0]
    if not len(held):
        return None
    scores, halved = torch.zeros(2, len(labels), int(labels.max()) + 1)
    shares, novelty = torch.zeros(2, len(labels)), torch.zeros(len(labels))
    for fold in folds[held].unique():
        out, known = folds == fold, (folds != fold).nonzero()[:, 0]
        queries = support.only(out).features
        scores[out], novelty[out] = _scores_and_novelty(support.only(known), queries, settings)
        half = _first_half(support, known[clusters[known].argsort(stable=True)])
        is_all = len(half) == len(known)
        halved[out] = scores[out] if is_all else fit_head(support.only(half), settings).scores(queries)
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


def hold_out_classes(support: SupportSet, settings: HeadSettings = DEFAULT_SETTINGS) -> HeldOutClasses | None:
    """Leave out the classes in turn. Return None if there are only two."""
    if (classes := int(support.labels.max()) + 1) < 3:
        return None
    rounds = min(classes, _fold_count(len(support.labels)))
    all_scores, all_novelty = [], []
    for left_out in (torch.arange(first, classes, rounds) for first in range(rounds)):
        queries = support.only(torch.isin(support.labels, left_out)).features
        scores, novelty = _scores_and_novelty(support.without(left_out), queries, settings)
        all_scores.append(F.pad(scores, (0, len(left_out)), value=-torch.inf))
        all_novelty.append(novelty)
    return HeldOutClasses(torch.cat(all_scores), torch.cat(all_novelty))


def assign_folds(labels: Tensor, clusters: Tensor) -> Tensor:
    """Return each image's fold. A cluster stays whole, and goes where its classes are rarest.

    No fold takes a class's last image, so a cluster that holds a whole class is NEVER held out.
    StratifiedGroupKFold would hold it out, and refuses more folds than the classes can fill.
    """
    contents = torch.zeros(int(clusters.max()) + 1, int(labels.max()) + 1)  # images, by cluster and class
    contents.index_add_(0, clusters, F.one_hot(labels).float())
    taken = torch.zeros(_fold_count(len(labels)), contents.shape[1])
    sizes, fold_of = contents.sum(0), torch.full([len(contents)], NEVER)
    for cluster in contents.sum(1).argsort(descending=True, stable=True).tolist():
        images = contents[cluster]
        if (allowed := (taken + images < sizes).all(1)).any():
            fold_of[cluster] = fold = (taken @ images).masked_fill(~allowed, torch.inf).argmin()
            taken[fold] += images
    return fold_of[clusters]


def _fold_count(images: int) -> int:
    """Return fewer folds for many images, since each fold's fitting then takes long."""
    return 10 if images <= 400 else 4


def _scores_and_novelty(
    support: SupportSet, queries: Features, settings: HeadSettings
) -> tuple[Tensor, Tensor]:
    head = fit_head(support, settings)
    scores = head.scores(queries)
    return scores, NoveltyScorer(head, support).measure(queries, scores)[0]


def _first_half(support: SupportSet, numbers: Tensor) -> Tensor:
    """Return those of `numbers` that lie in the first half of their class's bursts, rounded up."""
    labels, bursts = support.labels[numbers], support.bursts[numbers]
    first = rank_within(bursts) == 0
    kept = 2 * rank_within(labels[first]) < labels[first].bincount()[labels[first]]
    return numbers[torch.isin(bursts, bursts[first][kept])]
