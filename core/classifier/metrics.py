"""How good a model's answers are on images whose classes are known.

- Accuracy has Clopper and Pearson's 95% interval. Near copies, and images of one group, widen it as far as
  they are right or wrong together.
- Balanced accuracy is the mean recall of the classes, and is shown when their sizes differ.
- A class's precision is how often an answer with that class is right. Its recall is the share of its images
  that are found.
- The expected calibration error is the mean gap between probability and accuracy, over ten bins. It comes out
  too high on few images.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from fsl_tui.core.classifier.estimate import effective_images
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.statistics import clopper_pearson

_BINS = 10


@dataclass(frozen=True)
class ScoredImages:
    probabilities: Tensor  # (images, classes)
    labels: Tensor
    clusters: Tensor  # a number for each image. Near copies and the images of one group share it

    @cached_property
    def answers(self) -> Tensor:
        return self.probabilities.argmax(1)


class Share(BaseModel, frozen=True):
    """How many of some images were labelled correctly, with the 95% interval."""

    images: int
    right: int
    accuracy: float
    interval: tuple[float, float]


class ClassFigures(BaseModel, frozen=True):
    """The figures of one class. A figure is None where it would divide by zero."""

    label: Label
    images: int
    predicted: int
    right: int
    precision: float | None
    recall: float | None
    recall_interval: tuple[float, float] | None
    f1: float | None


class Bin(BaseModel, frozen=True):
    """The images whose highest probability is above `low` and at most `high`."""

    low: float
    high: float
    images: int
    probability: float  # their mean
    accuracy: float


class CalibrationFigures(BaseModel, frozen=True):
    probability: float  # the mean of each image's highest
    error: float  # the expected calibration error (Naeini et al. 2015)
    log_loss: float
    brier: float
    bins: tuple[Bin, ...]  # those that hold images


class Mistake(BaseModel, frozen=True):
    name: str
    label: Label
    predicted: Label
    probability: float
    verdict: str | None
    picture: bytes | None = Field(default=None, exclude=True, repr=False)  # a small JPEG


class Overlap(BaseModel, frozen=True):
    """The names of the images that are no fair test of the model."""

    examples: tuple[str, ...]  # it was fitted on them
    near_copies: tuple[str, ...]  # of an example. The figures leave them out too
    same_group: tuple[str, ...]  # as an example
    with_examples: Share | None  # None if there are none of them, or no others
    without_related: Share | None  # without those of an example's group. None likewise


class UnknownClass(BaseModel, frozen=True):
    label: Label
    images: int
    taken_for: Label  # most often
    caught: int | None  # by the verdict `unknown`


class VerdictCounts(BaseModel, frozen=True):
    sure: int = 0
    unsure: int = 0
    unknown: int = 0


class VerdictFigures(BaseModel, frozen=True):
    precision: float  # that was asked for
    known_classes: VerdictCounts
    unknown_classes: VerdictCounts
    sure: Share | None  # of all `sure` answers. One for an image of an unknown class is wrong


class Evaluation(BaseModel, frozen=True):
    """The figures are of images whose class the model knows, and which are no example or near copy of one.

    If there are no others, the figures are of those, and `held_out` is False. Shares are fractions, and the
    fields are the keys of the JSON.
    """

    accuracy: float
    interval: tuple[float, float] | None  # at 95%. None unless `held_out`
    images: int
    right: int
    independent: int  # of `images`, when each group and each set of near copies counts as one
    held_out: bool
    balanced_accuracy: float  # the mean recall of the classes that have images
    classes: tuple[ClassFigures, ...] = Field(repr=False)  # the model's, in its order
    confusion: tuple[tuple[int, ...], ...] = Field(repr=False)  # [true class][predicted class]
    calibration: CalibrationFigures = Field(repr=False)
    verdicts: VerdictFigures | None = Field(repr=False)  # None for a model of format 1, as is `overlap`
    overlap: Overlap | None = Field(repr=False)
    near_copies: tuple[tuple[str, ...], ...] = Field(default=(), repr=False)  # sets of the images, by name
    unknown_classes: tuple[UnknownClass, ...] = Field(repr=False)
    mistakes: tuple[Mistake, ...] = Field(repr=False)  # the most confident first
    strangers: tuple[Mistake, ...] = Field(repr=False)  # images of unknown classes, likewise
    warnings: tuple[str, ...] = ()


def share(right: Tensor, clusters: Tensor) -> Share | None:
    """Return the accuracy, or None without images. The interval widens where errors cluster."""
    if not len(right):
        return None
    mean = int(right.sum()) / len(right)
    images = effective_images(clusters, torch.ones(len(right), dtype=torch.float64), right, mean)
    return Share(
        images=len(right), right=int(right.sum()), accuracy=mean, interval=clopper_pearson(mean, images)
    )


def confusion(scored: ScoredImages) -> Tensor:
    """Return the number of images for each (true class, predicted class)."""
    classes = scored.probabilities.shape[1]
    cells = scored.labels * classes + scored.answers
    return cells.bincount(minlength=classes**2).view(classes, classes)


def class_figures(scored: ScoredImages, number: int, label: Label) -> ClassFigures:
    in_class, answered = scored.labels == number, scored.answers == number
    images, predicted, right = int(in_class.sum()), int(answered.sum()), int(answered[in_class].sum())
    recall = share(answered[in_class], scored.clusters[in_class])
    return ClassFigures(
        label=label,
        images=images,
        predicted=predicted,
        right=right,
        precision=right / predicted if predicted else None,
        recall=recall.accuracy if recall else None,
        recall_interval=recall.interval if recall else None,
        f1=2 * right / (images + predicted) if images + predicted else None,
    )


def calibration(scored: ScoredImages) -> CalibrationFigures:
    probabilities, right = scored.probabilities, (scored.answers == scored.labels).double()
    top, of_label = probabilities.amax(1), probabilities.gather(1, scored.labels[:, None])[:, 0]
    numbers = torch.bucketize(top, torch.arange(1, _BINS, dtype=top.dtype) / _BINS)
    bins = [
        Bin(
            low=number / _BINS,
            high=(number + 1) / _BINS,
            images=int((numbers == number).sum()),
            probability=float(top[numbers == number].mean()),
            accuracy=float(right[numbers == number].mean()),
        )
        for number in numbers.unique().tolist()
    ]
    return CalibrationFigures(
        probability=float(top.mean()),
        error=sum(bin_.images * abs(bin_.probability - bin_.accuracy) for bin_ in bins) / len(top),
        log_loss=-float(of_label.clamp(min=torch.finfo(of_label.dtype).eps).log().mean()),
        brier=float((probabilities.square().sum(1) - 2 * of_label + 1).mean()),
        bins=bins,
    )
