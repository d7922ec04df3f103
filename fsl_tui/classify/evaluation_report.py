"""What `evaluate` reports: the figures, the sentences about them, and the web page.

Shares are fractions, and the fields are the keys of the JSON. The terminal and the page use the same
sentences, which hold the user's text, unescaped.
"""

import base64
import math
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, Field

from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.metrics import CalibrationFigures, ClassFigures, Share
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import short_list
from fsl_tui.core.quantities import count
from fsl_tui.storage.files import OutputKind, check_output, output
from fsl_tui.tables.escaping import printable

MOST_NAMED = 5  # in one sentence
PAGE_PICTURES = 48  # of the mistakes, and as many of unknown classes
CLASSES_KEY = (
    "Precision is how often an answer with that class is right. Recall is how many of the class's images "
    "are found."
)
_UNEVEN = 1.2  # the size of the largest class, over that of the smallest
_PAGE_MARK = b'<meta name="generator" content="fsl-tui evaluate'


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
    sure: int
    unsure: int
    unknown: int


class VerdictFigures(BaseModel, frozen=True):
    precision: float  # that was asked for
    known_classes: VerdictCounts
    unknown_classes: VerdictCounts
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
    calibration: CalibrationFigures = Field(repr=False)
    verdicts: VerdictFigures | None = Field(repr=False)  # None for a model of format 1, as is `overlap`
    overlap: Overlap | None = Field(repr=False)
    near_copies: tuple[tuple[str, ...], ...] = Field(default=(), repr=False)  # sets of the images, by name
    unknown_classes: tuple[UnknownClass, ...] = Field(repr=False)
    mistakes: tuple[Mistake, ...] = Field(repr=False)  # the most confident first
    strangers: tuple[Mistake, ...] = Field(repr=False)  # images of unknown classes, likewise
    warnings: tuple[str, ...] = ()


# What the tables show


class MixUp(NamedTuple):
    label: Label
    predicted: Label
    images: int
    out_of: int


def mix_ups(evaluation: Evaluation) -> list[MixUp]:
    """Return each class with each other one that it was taken for, the commonest first."""
    pairs = (
        MixUp(true.label, predicted.label, images, true.images)
        for true, row in zip(evaluation.classes, evaluation.confusion, strict=True)
        for predicted, images in zip(evaluation.classes, row, strict=True)
        if images and predicted is not true
    )
    return sorted(pairs, key=lambda pair: -pair.images)


def shown_classes(evaluation: Evaluation) -> list[int]:
    """Return the numbers of the classes that have an image or an answer."""
    return [
        number for number, figures in enumerate(evaluation.classes) if figures.images or figures.predicted
    ]


def verdict_rows(evaluation: Evaluation) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Yield how many are sure, unsure and unknown, for each kind of image that there is."""
    if verdicts := evaluation.verdicts:
        for kind, counts in (
            ("its classes", verdicts.known_classes),
            ("unknown classes", verdicts.unknown_classes),
        ):
            if any(images := (counts.sure, counts.unsure, counts.unknown)):
                yield kind, images


def is_uneven(evaluation: Evaluation) -> bool:
    sizes = [figures.images for figures in evaluation.classes if figures.images]
    return max(sizes) > _UNEVEN * min(sizes)


# Sentences


def percent(share: float | None) -> str:
    """Format a share. One that is less than 1 is never rounded up to 100%."""
    return "–" if share is None else f"{share if share == 1 else min(share, 0.999):.1%}"


def span(interval: tuple[float, float] | None) -> str:
    """Format an interval, rounded outwards."""
    if interval is None:
        return "–"
    return f"{math.floor(1000 * interval[0]) / 1000:.1%} to {math.ceil(1000 * interval[1]) / 1000:.1%}"


def _share_text(share: Share) -> str:
    return f"{percent(share.accuracy)} ({span(share.interval)}) of {count(share.images, 'image')}"


def headline(evaluation: Evaluation) -> str:
    accuracy = percent(evaluation.accuracy)
    right = f"{evaluation.right:,} of {count(evaluation.images, 'image')} right"
    if not evaluation.held_out:
        return f"Accuracy on its own examples: {accuracy}, {right}."
    return f"Accuracy: {accuracy} (95% interval {span(evaluation.interval)}), {right}."


def accuracy_notes(evaluation: Evaluation) -> Iterator[str]:
    if is_uneven(evaluation):
        largest = max(evaluation.classes, key=lambda figures: figures.images)
        yield (
            "Balanced accuracy, in which each class counts equally: "
            f"{percent(evaluation.balanced_accuracy)}. "
            f"Always answering {largest.label} would get {percent(largest.images / evaluation.images)} right."
        )
    else:
        yield f"Chance is {percent(1 / len(evaluation.classes))}."
    if evaluation.held_out and evaluation.independent < evaluation.images:
        yield (
            f"The interval allows for near copies and groups: the {evaluation.images:,} images form "
            f"{count(evaluation.independent, 'independent set')}."
        )
    overlap = evaluation.overlap
    if overlap and overlap.with_examples:
        copies = ", or near copies of them" * bool(overlap.near_copies)
        yield f"With the images that it was fitted on{copies}: {_share_text(overlap.with_examples)}."
    if overlap and overlap.without_related:
        yield f"Without those related to an example: {_share_text(overlap.without_related)}."


def calibration_note(evaluation: Evaluation) -> str:
    probability, accuracy, interval = (
        evaluation.calibration.probability,
        evaluation.accuracy,
        evaluation.interval,
    )
    note = f"Its answers have a mean probability of {percent(probability)}, and {percent(accuracy)} are right"
    if interval and not interval[0] <= probability <= interval[1]:
        note += f", so it is {'too confident' if probability > accuracy else 'too cautious'}"
    return f"{note}. The expected calibration error is {100 * evaluation.calibration.error:.1f} points."


def verdict_notes(evaluation: Evaluation) -> Iterator[str]:
    if not (verdicts := evaluation.verdicts):
        return
    aim, strangers = f"{100 * verdicts.precision:g}%", verdicts.unknown_classes
    if sure := verdicts.sure:
        yield f"Sure answers are right in {_share_text(sure)}. The aim is {aim}."
        if strangers.sure:
            yield f"That counts {count(strangers.sure, 'sure answer')} for unknown classes as wrong."
        if sure.interval[1] < verdicts.precision:
            yield "That falls short, so don't rely on `sure` for such images. Add some to the examples."
    else:
        yield f"No answer is sure at a precision of {aim}. Add examples, or lower --precision."
    if evaluation.strangers:
        caught = f"{strangers.unknown:,} of {count(len(evaluation.strangers), 'image')}"
        yield f"The verdict `unknown` catches {caught} of unknown classes."


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Yield the warnings about images that were left out, or that may flatter the model."""
    if evaluation.overlap is None:
        yield (
            "This model (format 1) keeps no record of its examples, so make sure that these images aren't "
            "among them. Verdicts need a new `fit`."
        )
    elif not evaluation.held_out:
        yield (
            "The model was fitted on all these images, or on near copies of them, so the figures say "
            "nothing of new ones. Test it on images that it hasn't seen."
        )
    else:
        yield from _overlap_caveats(evaluation.overlap)
    if unknown := [figures.label for figures in evaluation.unknown_classes]:
        yield (
            f"The model doesn't know {count(len(unknown), 'class')}, so the accuracy leaves out "
            f"{count(len(evaluation.strangers), 'image')}: {short_list(unknown, MOST_NAMED)}."
        )
    if untested := [figures.label for figures in evaluation.classes if not figures.images]:
        names = short_list(untested, MOST_NAMED)
        yield f"No image tests {len(untested):,} of its {len(evaluation.classes):,} classes: {names}."


def _overlap_caveats(overlap: Overlap) -> Iterator[str]:
    if names := overlap.examples:
        yield (
            f"The model was fitted on {count(len(names), 'image')} here, which the figures leave out: "
            f"{short_list(names, MOST_NAMED)}."
        )
    if names := overlap.near_copies:
        yield (
            "Images that nearly copy an example are no fair test. "
            f"The figures leave out {len(names):,}: {short_list(names, MOST_NAMED)}."
        )
    if names := overlap.same_group:
        yield (
            "Images that share a group with an example may flatter the model. "
            f"The figures include {len(names):,}: {short_list(names, MOST_NAMED)}."
        )


# The page


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _PAGE_MARK in file.read(1024)


_PAGE = OutputKind("a page of `evaluate`", _is_page)


def check_page_destination(path: Path) -> None:
    """Refuse now what `write_page` would refuse after the evaluation."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out writes a web page, and {path} doesn't end in .html. --format prints JSON or CSV."
        )
    check_output(path, _PAGE)


def write_page(evaluation: Evaluation, path: Path, model: Path, images: Path, notes: Sequence[str]) -> None:
    """Write one HTML file with its pictures. It may be passed on, so it gives no full paths."""
    import jinja2  # only --out needs it

    check_page_destination(path)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": percent,
        "span": span,
        "number": "{:,}".format,
        "text": lambda value: printable(as_text(str(value))),
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    template = resources.files(__package__).joinpath("evaluation_report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        evaluation=evaluation,
        report=sys.modules[__name__],  # for the functions above
        model=model.name,
        images=images.resolve().name,
        notes=notes,
        most=PAGE_PICTURES,
        version=version("fsl-tui"),
    )
    with output(path, _PAGE) as partial:
        partial.write_text(page, encoding="utf-8")
