"""What `evaluate` finds. Shares are fractions, and the fields are the keys of its JSON."""

from pydantic import BaseModel, Field

from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.metrics import Calibration, ClassFigures, Share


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
    without_related: Share | None  # less those of an example's group. None likewise


class UnknownClass(BaseModel, frozen=True):
    label: Label
    images: int
    taken_for: Label  # most often
    caught: int | None  # by the verdict `unknown`


class Tally(BaseModel, frozen=True):
    """Images, by verdict."""

    sure: int
    unsure: int
    unknown: int


class Verdicts(BaseModel, frozen=True):
    precision: float  # that was asked for
    known_classes: Tally
    unknown_classes: Tally
    sure: Share | None  # of all `sure` answers. One for an image of an unknown class is wrong


class Evaluation(BaseModel, frozen=True):
    """The figures are of images whose class the model knows, and which are no example or near copy of one.

    If there are no others, the figures are of those, and `held_out` is False.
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
    calibration: Calibration = Field(repr=False)
    verdicts: Verdicts | None = Field(repr=False)  # None for a model of format 1, as is `overlap`
    overlap: Overlap | None = Field(repr=False)
    near_copies: tuple[tuple[str, ...], ...] = Field(default=(), repr=False)  # sets of the images, by name
    unknown_classes: tuple[UnknownClass, ...] = Field(repr=False)
    mistakes: tuple[Mistake, ...] = Field(repr=False)  # the most confident first
    strangers: tuple[Mistake, ...] = Field(repr=False)  # images of unknown classes, likewise
    warnings: tuple[str, ...] = ()
