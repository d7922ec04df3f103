"""What held-out scores say: how accurate a classifier is, how sure it may be, and which labels look wrong.

Each fold holds out some images of every class, and repeats all the fitting without them.

- Near copies are held out together, and count as one image. They are the versions of one image within a
  class, such as a burst of photos, or flipped and turned copies.
- Only independently labelled images are tested, never a model's guesses or corrections of them. The folds
  don't learn from guesses either.
- The 95% interval is Clopper and Pearson's. It is widened because the folds share examples, and again if
  errors cluster in groups. A fold has fewer examples than the model, so the estimate is a little low, and the
  upper end allows for that.
- Confused classes are pairs that were taken for each other more than once.
- Whether more examples would help follows from how much the errors fell since half of them.
- A label is called wrong if that is very likely, supposing that one label in ten is. A weak model calls none
  wrong.

With uneven classes, `fit` also gives the accuracy with every class counted equally. The held-out scores also
set how sharp the probabilities are.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.examples import USER_ORIGINS, Examples, connect
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.head import SupportSet, fit_head, rank_within
from fsl_tui.core.classifier.novelty import NoveltyScorer
from fsl_tui.core.datasets.items import Origin
from fsl_tui.core.specs.base import Spec
from fsl_tui.core.statistics import clopper_pearson

# Scores times this are logits. It suited the tuning sets, and a few held-out images move it little.
USUAL_SHARPNESS = 9.0
# On the tuning sets, errors fall as the number of examples to the power of minus this rate.
_USUAL_LEARNING_RATE, _ERRORS_OF_PRIOR = 0.5, 20
_WRONG_LABELS = 0.1  # the share of the labels that is supposed to be wrong
_LEAST_ODDS = 12.0  # at which a label is called wrong
_LEAST_SKILL = 0.4  # of a classifier that may call a label wrong: 0 is chance, and 1 is no errors
_HELD_OUT_WORTH = 0.7  # in independent images, since each is also an example in the other folds
_MOST_CONFUSIONS = 3
NEVER = -1  # the fold of an image that can't be held out


# Cross-validation


@dataclass(frozen=True)
class HeldOut:
    """The examples that could be held out. Every tensor has a row for each."""

    numbers: Tensor  # among all examples
    labels: Tensor
    counts: Tensor  # those of a burst sum to 1
    clusters: Tensor
    folds: Tensor
    scores: Tensor
    novelty: Tensor
    halved: Tensor  # the answer of a head that had half as many examples
    share: float  # of the examples, that a fold's head had
    halved_share: float


def cross_validate(examples: Examples, support: SupportSet) -> tuple[HeldOut | None, SupportSet]:
    """Test on the independently labelled examples. Also return the part of `support` that folds learnt from.

    A model is right on its guesses by definition, and corrections are its hardest cases, so neither is
    tested. Nor do folds learn from guesses, which would pass on the labels of the held-out examples, except
    in a class that has nothing else.
    """
    from_user = torch.tensor([record.origin in USER_ORIGINS for record in examples.records])
    independent = torch.tensor([record.origin is Origin.INDEPENDENT for record in examples.records])
    used = (from_user | ~torch.isin(support.labels, support.labels[from_user])).nonzero()[:, 0]
    groups = [record.group and record.group.casefold() for record in examples.records]
    clusters = connect(support.bursts.tolist(), groups)[used]
    support = support if len(used) == len(from_user) else support.only(used)
    held = hold_out(support, clusters, independent[used])
    return held and replace(held, numbers=used[held.numbers]), support


def hold_out(support: SupportSet, clusters: Tensor, tested: Tensor | bool = True) -> HeldOut | None:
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
        scores[out], novelty[out] = scores_and_novelty(support.only(known), queries)
        half = _first_half(support, known[clusters[known].argsort(stable=True)])
        is_all = len(half) == len(known)
        halved[out] = scores[out] if is_all else fit_head(support.only(half)).scores(queries)
        shares[:, out] = torch.stack([counts[known].sum(), counts[half].sum()])[:, None] / counts.sum()
    share, halved_share = shares[:, held].mean(1).tolist()
    return HeldOut(
        held,
        labels[held],
        counts[held],
        clusters[held],
        folds[held],
        scores[held],
        novelty[held],
        halved[held].argmax(1),
        share,
        halved_share,
    )


def assign_folds(labels: Tensor, clusters: Tensor) -> Tensor:
    """Return each image's fold. A cluster stays whole, and goes where its classes are rarest.

    No fold takes a class's last image, so a cluster that holds a whole class is NEVER held out.
    StratifiedGroupKFold would hold it out, and refuses more folds than the classes can fill.
    """
    contents = torch.zeros(int(clusters.max()) + 1, int(labels.max()) + 1)  # images, by cluster and class
    contents.index_add_(0, clusters, F.one_hot(labels).float())
    taken = torch.zeros(fold_count(len(labels)), contents.shape[1])
    sizes, fold_of = contents.sum(0), torch.full([len(contents)], NEVER)
    for cluster in contents.sum(1).argsort(descending=True, stable=True).tolist():
        images = contents[cluster]
        if (allowed := (taken + images < sizes).all(1)).any():
            fold_of[cluster] = fold = (taken @ images).masked_fill(~allowed, torch.inf).argmin()
            taken[fold] += images
    return fold_of[clusters]


def fold_count(images: int) -> int:
    """Return fewer folds for many images, since each fold's fitting then takes long."""
    return 10 if images <= 400 else 4


def scores_and_novelty(support: SupportSet, queries: Features) -> tuple[Tensor, Tensor]:
    """Fit a head, and return its scores for the queries, and their novelty."""
    head = fit_head(support)
    scores = head.scores(queries)
    return scores, NoveltyScorer(head, support).measure(queries, scores)[0]


def _first_half(support: SupportSet, numbers: Tensor) -> Tensor:
    """Return those of `numbers` that lie in the first half of their class's bursts, rounded up."""
    labels, bursts = support.labels[numbers], support.bursts[numbers]
    first = rank_within(bursts) == 0
    kept = 2 * rank_within(labels[first]) < labels[first].bincount()[labels[first]]
    return numbers[torch.isin(bursts, bursts[first][kept])]


# The estimate


class Accuracy(Spec):
    """An accuracy with its 95% interval, from `images` held-out examples."""

    mean: float
    low: float
    high: float
    images: int


class ConfusedPair(BaseModel, frozen=True):
    classes: tuple[int, int]
    mistakes: int  # held-out images of either that were taken for the other
    images: int  # held out, of both


class Trial(BaseModel, frozen=True):
    """What the held-out examples said of a trained network. See choice.py."""

    member: str
    kept: bool = False
    probabilities: tuple[float, float] | None = None  # the mean of the right classes: with it, and without


class AccuracyEstimate(BaseModel, frozen=True):
    accuracy: Accuracy | None = None  # None if no example could be held out
    balanced: float | None = None  # the mean of the classes' accuracies
    commonest: float | None = None  # the accuracy of always answering the largest class
    sharpness: float = USUAL_SHARPNESS
    confusions: list[ConfusedPair] = []  # the most frequent first
    doubled: float | None = None  # the accuracy to expect from twice the examples
    judges_labels: bool = False  # whether it is accurate enough to call a label wrong
    bursts: int = 0  # sets of near copies
    near_copies: int = 0  # images in those
    groups: int = 0  # that the user gave
    unestimated: list[int] = []  # classes of which no example could be held out
    trials: list[Trial] = []


class Suspect(NamedTuple):
    number: int  # of the example
    likelier: int  # the class that it looks like
    probability: float


def estimate_accuracy(held: HeldOut) -> tuple[AccuracyEstimate, list[Suspect]]:
    """Return the estimate, and the examples that look mislabelled, the likeliest first."""
    answers, classes = held.scores.argmax(1), held.scores.shape[1]
    right = answers == held.labels
    accuracy, sizes = _accuracy(held, right), held.labels.bincount(held.counts)
    balanced = float((held.labels.bincount(held.counts * right) / sizes).nanmean())
    skill = (min(accuracy.mean, balanced) - 1 / classes) / (1 - 1 / classes)
    estimate = AccuracyEstimate(
        accuracy=accuracy,
        balanced=balanced,
        commonest=float(sizes.max() / sizes.sum()),
        sharpness=_fit_sharpness(held, wrong_labels=0.0),
        confusions=_confused_pairs(held, answers, classes),
        doubled=_accuracy_if_doubled(held, accuracy.mean),
        judges_labels=skill >= _LEAST_SKILL,
    )
    return estimate, _suspects(held) if estimate.judges_labels else []


def effective_images(clusters: Tensor, counts: Tensor, right: Tensor, mean: float) -> float:
    """Return how many independent images would say as much as these (Korn and Graubard 1998).

    Each cluster is worth at least one.
    """
    from scipy.special import stdtrit  # `predict` needn't pay for the import

    clusters, images = clusters.unique(return_inverse=True)[1], float(counts.sum())
    sizes, surplus = clusters.bincount(counts), clusters.bincount(counts * (right.double() - mean))
    least = images**2 / float(sizes.square().sum())
    if len(sizes) < 2 or mean in (0, 1) or round(images) <= len(sizes):
        return least
    variance = float(surplus.square().sum()) / images**2 * len(sizes) / (len(sizes) - 1)
    few_clusters = float(stdtrit(images - 1, 0.975) / stdtrit(len(sizes) - 1, 0.975)) ** 2
    return max(least, few_clusters * min(images, mean * (1 - mean) / max(variance, 1e-12)))


def _accuracy(held: HeldOut, right: Tensor) -> Accuracy:
    """Return the held-out accuracy, with its interval rounded outwards to whole percents, as it is shown.

    The model has more examples than a fold's head, so the upper end moves by the most that those can add.
    """
    counts = held.counts.double()
    mean = float(counts[right].sum() / (counts[right].sum() + counts[~right].sum()))
    low, high = clopper_pearson(mean, _HELD_OUT_WORTH * effective_images(held.clusters, counts, right, mean))
    low, high = math.floor(100 * low) / 100, math.ceil(100 - 100 * (1 - high) * held.share) / 100
    return Accuracy(mean=mean, low=low, high=high, images=len(right))


def _accuracy_if_doubled(held: HeldOut, accuracy: float) -> float:
    """Extrapolate from how the errors fell since half the examples. With few errors, the usual rate holds."""
    errors = float(held.counts[held.scores.argmax(1) != held.labels].sum())
    errors_at_half = float(held.counts[held.halved != held.labels].sum())
    rate, growth = _USUAL_LEARNING_RATE, held.share / held.halved_share
    if growth > 1.2:
        fall = (errors + _ERRORS_OF_PRIOR * growth**-rate) / (errors_at_half + _ERRORS_OF_PRIOR)
        rate = min(1.0, max(0.0, -math.log(fall, growth)))
    return float(1 - (1 - accuracy) * (held.share / 2) ** rate)


def _confused_pairs(held: HeldOut, answers: Tensor, classes: int) -> list[ConfusedPair]:
    """Return the commonest pairs that were mixed up more than once. A burst counts as one image."""
    counted = (held.labels * classes + answers).bincount(held.counts, minlength=classes**2)
    confusion = counted.round().long().view(classes, classes)
    either_way, sizes = (confusion + confusion.T).triu(1), confusion.sum(1)
    pairs = [
        ConfusedPair(classes=(a, b), mistakes=int(either_way[a, b]), images=int(sizes[a] + sizes[b]))
        for a, b in (either_way > 1).nonzero().tolist()
    ]
    return sorted(pairs, key=lambda pair: -pair.mistakes)[:_MOST_CONFUSIONS]


def _suspects(held: HeldOut) -> list[Suspect]:
    """Find wrong labels by Bayes's rule, supposing that all wrong labels are equally likely."""
    probabilities = (_fit_sharpness(held, _WRONG_LABELS) * held.scores).softmax(1)
    top, of_label = probabilities.max(1), probabilities.gather(1, held.labels[:, None])[:, 0]
    odds = _WRONG_LABELS * (1 - of_label) / (probabilities.shape[1] - 1) / ((1 - _WRONG_LABELS) * of_label)
    doubted = [n for n in odds.argsort(descending=True).tolist() if odds[n] >= _LEAST_ODDS]
    return [Suspect(int(held.numbers[n]), int(top.indices[n]), float(top.values[n])) for n in doubted]


def _fit_sharpness(held: HeldOut, wrong_labels: float) -> float:
    """Return the most probable sharpness, under a log-normal prior around the usual one."""
    steps = torch.linspace(-2, 1.5, 71)

    def loss(step: Tensor) -> Tensor:
        logits = USUAL_SHARPNESS * step.exp() * held.scores
        of_label = (-F.cross_entropy(logits.double(), held.labels, reduction="none")).exp()
        likelihood = (1 - wrong_labels) * of_label + wrong_labels * (1 - of_label) / (logits.shape[1] - 1)
        return (step / 0.3) ** 2 / 2 - held.counts.double() @ likelihood.log()

    return USUAL_SHARPNESS * math.exp(min(steps, key=lambda step: float(loss(step))))
