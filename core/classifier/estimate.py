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
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.validation import HeldOut
from fsl_tui.core.specs.base import Spec

# Scores times this are logits. It suited the tuning sets, and a few held-out images move it little.
USUAL_SHARPNESS = 9.0
# Errors fall as the number of examples to the power of minus this, on the tuning sets.
_USUAL_LEARNING, _ERRORS_OF_PRIOR = 0.5, 20
_WRONG_LABELS = 0.1  # the share that a set of examples may be feared to have
# A label is called wrong at these odds, by a classifier that is this far from chance towards no errors.
_LEAST_ODDS, _LEAST_SKILL = 12.0, 0.4
_WORTH = 0.7  # of a held-out image, in independent ones: each is also an example in the other folds
_MOST_CONFUSIONS = 3


class Accuracy(Spec):
    """With its 95% interval, from `images` held-out examples."""

    mean: float
    low: float
    high: float
    images: int


class Confusion(BaseModel, frozen=True):
    classes: tuple[int, int]
    mistakes: int  # held-out images of either that were taken for the other
    images: int  # held out, of both


class Estimate(BaseModel, frozen=True):
    accuracy: Accuracy | None = None  # None if no example could be held out
    balanced: float | None = None  # the mean of the classes' own accuracies
    commonest: float | None = None  # the accuracy of always answering the largest class
    sharpness: float = USUAL_SHARPNESS
    confusions: list[Confusion] = []  # the most frequent first
    doubled: float | None = None  # the accuracy to expect from twice the examples
    judges_labels: bool = False  # whether it is accurate enough to call a label wrong
    bursts: int = 0  # sets of near copies
    near_copies: int = 0  # images in those
    groups: int = 0  # that the user gave
    unestimated: list[int] = []  # classes of which no example could be held out


@dataclass(frozen=True)
class Suspect:
    number: int  # of the example
    likelier: int  # class
    probability: float


def estimated(held: HeldOut) -> tuple[Estimate, list[Suspect]]:
    """The likeliest suspects come first."""
    answers, classes = held.scores.argmax(1), held.scores.shape[1]
    accuracy = _accuracy(held, answers == held.labels)
    sizes = held.labels.bincount(held.counts)
    balanced = float((held.labels.bincount(held.counts * (answers == held.labels)) / sizes).nanmean())
    judges = (min(accuracy.mean, balanced) - 1 / classes) / (1 - 1 / classes) >= _LEAST_SKILL
    estimate = Estimate(
        accuracy=accuracy,
        balanced=balanced,
        commonest=float(sizes.max() / sizes.sum()),
        sharpness=_sharpness(held, wrong_labels=0.0),
        confusions=_confusions(held, answers, classes),
        doubled=_doubled(held, accuracy.mean),
        judges_labels=judges,
    )
    return estimate, _suspects(held) if judges else []


def interval(mean: float, images: float) -> tuple[float, float]:
    """Clopper and Pearson's, at 95%."""
    from scipy.special import betaincinv  # `predict` needn't pay for the import

    right, wrong = mean * images, (1 - mean) * images
    return (
        float(betaincinv(right, wrong + 1, 0.025)) if right > 0 else 0.0,
        float(betaincinv(right + 1, wrong, 0.975)) if wrong > 0 else 1.0,
    )


def _accuracy(held: HeldOut, right: Tensor) -> Accuracy:
    """The model has more examples than a fold's head, so the upper end moves by the most that those add.

    The interval is rounded outwards to whole percents, as it is shown.
    """
    counts = held.counts.double()
    mean = float(counts[right].sum() / (counts[right].sum() + counts[~right].sum()))
    low, high = interval(mean, _WORTH * _effective_images(held.clusters, counts, right, mean))
    low, high = math.floor(100 * low) / 100, math.ceil(100 - 100 * (1 - high) * held.share) / 100
    return Accuracy(mean=mean, low=low, high=high, images=len(right))


def _effective_images(clusters: Tensor, counts: Tensor, right: Tensor, mean: float) -> float:
    """How many independent images would say as much (Korn and Graubard 1998). A cluster is at least one."""
    from scipy.special import stdtrit

    clusters, images = clusters.unique(return_inverse=True)[1], float(counts.sum())
    sizes, surplus = clusters.bincount(counts), clusters.bincount(counts * (right.double() - mean))
    least = images**2 / float(sizes.square().sum())
    if len(sizes) < 2 or mean in (0, 1) or round(images) <= len(sizes):
        return least
    variance = float(surplus.square().sum()) / images**2 * len(sizes) / (len(sizes) - 1)
    few = float(stdtrit(images - 1, 0.975) / stdtrit(len(sizes) - 1, 0.975)) ** 2
    return max(least, few * min(images, mean * (1 - mean) / max(variance, 1e-12)))


def _doubled(held: HeldOut, accuracy: float) -> float:
    """From how the errors fell since half the examples. A few errors leave it at the usual rate."""
    now, before = (
        float(held.counts[own != held.labels].sum()) for own in (held.scores.argmax(1), held.halved)
    )
    rate, growth = _USUAL_LEARNING, held.share / held.halved_share
    if growth > 1.2:
        fall = (now + _ERRORS_OF_PRIOR * growth**-rate) / (before + _ERRORS_OF_PRIOR)
        rate = min(1.0, max(0.0, -math.log(fall, growth)))
    return float(1 - (1 - accuracy) * (held.share / 2) ** rate)


def _confusions(held: HeldOut, answers: Tensor, classes: int) -> list[Confusion]:
    """Pairs that were taken for each other more than once. A burst counts as one image."""
    counted = (held.labels * classes + answers).bincount(held.counts, minlength=classes**2)
    taken = counted.round().long().view(classes, classes)
    either, sizes = (taken + taken.T).triu(1), taken.sum(1)
    found = [
        Confusion(classes=(a, b), mistakes=int(either[a, b]), images=int(sizes[a] + sizes[b]))
        for a, b in (either > 1).nonzero().tolist()
    ]
    return sorted(found, key=lambda pair: -pair.mistakes)[:_MOST_CONFUSIONS]


def _suspects(held: HeldOut) -> list[Suspect]:
    """By Bayes's rule, if a wrong label is any other class's with equal chances."""
    probabilities = (_sharpness(held, _WRONG_LABELS) * held.scores).softmax(1)
    top, own = probabilities.max(1), probabilities.gather(1, held.labels[:, None])[:, 0]
    odds = _WRONG_LABELS * (1 - own) / (probabilities.shape[1] - 1) / ((1 - _WRONG_LABELS) * own)
    doubted = [n for n in odds.argsort(descending=True).tolist() if odds[n] >= _LEAST_ODDS]
    return [Suspect(int(held.numbers[n]), int(top.indices[n]), float(top.values[n])) for n in doubted]


def _sharpness(held: HeldOut, wrong_labels: float) -> float:
    """The most probable, under a log-normal prior around the usual one."""
    steps = torch.linspace(-2, 1.5, 71)

    def loss(step: Tensor) -> Tensor:
        logits = USUAL_SHARPNESS * step.exp() * held.scores
        own = (-F.cross_entropy(logits.double(), held.labels, reduction="none")).exp()
        given = (1 - wrong_labels) * own + wrong_labels * (1 - own) / (logits.shape[1] - 1)
        return (step / 0.3) ** 2 / 2 - held.counts.double() @ given.log()

    return USUAL_SHARPNESS * math.exp(min(steps, key=lambda step: float(loss(step))))
