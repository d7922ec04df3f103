"""How good a model's answers are on images whose classes are known.

- Accuracy has Clopper and Pearson's 95% interval. Near copies, and images of one group, widen it as far as
  they are right or wrong together.
- Balanced accuracy is the mean recall of the classes, and is shown when their sizes differ.
- A class's precision is how often an answer with that class is right. Its recall is the share of its images
  that are found.
- The expected calibration error is the mean gap between probability and accuracy, over ten bins. It comes out
  too high on few images.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.estimate import effective_images
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.statistics import clopper_pearson

_BINS = 10


@dataclass(frozen=True)
class ScoredImages:
    probabilities: Tensor  # (images, classes)
    labels: Tensor
    clusters: Tensor  # a number for bin_ image. Near copies and the images of one group share it

    @property
    def right(self) -> Tensor:
        return self.probabilities.argmax(1) == self.labels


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
    probability: float  # the mean of bin_ image's highest
    error: float  # the expected calibration error (Naeini et al. 2015)
    log_loss: float
    brier: float
    bins: tuple[Bin, ...]  # those that hold images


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
    cells = scored.labels * classes + scored.probabilities.argmax(1)
    return cells.bincount(minlength=classes**2).view(classes, classes)


def by_class(scored: ScoredImages, classes: Sequence[Label]) -> tuple[ClassFigures, ...]:
    taken, right = confusion(scored), scored.right

    def figures(number: int) -> ClassFigures:
        in_class = scored.labels == number
        recall, hits = share(right[in_class], scored.clusters[in_class]), int(taken[number, number])
        images, predicted = int(in_class.sum()), int(taken[:, number].sum())
        return ClassFigures(
            label=classes[number],
            images=images,
            predicted=predicted,
            right=hits,
            precision=hits / predicted if predicted else None,
            recall=recall.accuracy if recall else None,
            recall_interval=recall.interval if recall else None,
            f1=2 * hits / (images + predicted) if images + predicted else None,
        )

    return tuple(map(figures, range(len(classes))))


def calibration(scored: ScoredImages) -> CalibrationFigures:
    probabilities, right = scored.probabilities, scored.right.double()
    top, of_label = probabilities.amax(1), probabilities.gather(1, scored.labels[:, None])[:, 0]
    numbers = torch.bucketize(top, torch.arange(1, _BINS, dtype=top.dtype) / _BINS)

    def bin_of(number: int) -> Bin:
        inside = numbers == number
        return Bin(
            low=number / _BINS,
            high=(number + 1) / _BINS,
            images=int(inside.sum()),
            probability=float(top[inside].mean()),
            accuracy=float(right[inside].mean()),
        )

    bins = tuple(map(bin_of, numbers.unique().tolist()))
    return CalibrationFigures(
        probability=float(top.mean()),
        error=sum(bin_.images * abs(bin_.probability - bin_.accuracy) for bin_ in bins) / len(top),
        log_loss=-float(of_label.clamp(min=torch.finfo(of_label.dtype).eps).log().mean()),
        brier=float((probabilities.square().sum(1) - 2 * of_label + 1).mean()),
        bins=bins,
    )
