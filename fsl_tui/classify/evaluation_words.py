"""An evaluation in plain sentences, for the terminal and the page alike. They hold the user's own text."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fsl_tui.classify.evaluation import Evaluation, Overlap
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.metrics import Share
from fsl_tui.core.quantities import count

_MOST_NAMED = 5
_UNEVEN = 1.2  # the largest class, over the smallest

CLASSES_KEY = (
    "Precision is how often an answer with that class is right. Recall is how many of the class's images "
    "are found."
)


class MixUp(NamedTuple):
    label: Label
    predicted: Label
    images: int
    out_of: int


def percent(share: float | None) -> str:
    """Only all is 100%."""
    return "–" if share is None else f"{share if share == 1 else min(share, 0.999):.1%}"


def span(interval: tuple[float, float] | None) -> str:
    """Rounded outwards."""
    if interval is None:
        return "–"
    return f"{math.floor(1000 * interval[0]) / 1000:.1%} to {math.ceil(1000 * interval[1]) / 1000:.1%}"


def listed(names: Sequence[object]) -> str:
    more = f", and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(str, names[:_MOST_NAMED])) + more


def headline(found: Evaluation) -> str:
    right = f"{found.right:,} of {count(found.images, 'image')} right"
    if not found.held_out:
        return f"Accuracy on its own examples: {percent(found.accuracy)}, {right}."
    return f"Accuracy: {percent(found.accuracy)} (95% interval {span(found.interval)}), {right}."


def is_uneven(found: Evaluation) -> bool:
    sizes = [own.images for own in found.classes if own.images]
    return max(sizes) > _UNEVEN * min(sizes)


def on_accuracy(found: Evaluation) -> Iterator[str]:
    commonest = max(found.classes, key=lambda own: own.images)
    if is_uneven(found):
        yield (
            f"Balanced accuracy, in which each class counts equally: {percent(found.balanced_accuracy)}. "
            f"Always answering {commonest.label} would get {percent(commonest.images / found.images)} right."
        )
    else:
        yield f"Chance is {percent(1 / len(found.classes))}."
    if found.held_out and found.independent < found.images:
        yield (
            f"The interval allows for near copies and groups: the {found.images:,} images form "
            f"{count(found.independent, 'independent set')}."
        )
    if found.overlap and found.overlap.with_examples:
        copies = ", or near copies of them" * bool(found.overlap.near_copies)
        yield f"With the images that it was fitted on{copies}: {_share(found.overlap.with_examples)}."
    if found.overlap and found.overlap.without_related:
        yield f"Without those related to an example: {_share(found.overlap.without_related)}."


def on_calibration(found: Evaluation) -> str:
    own = found.calibration
    words = (
        f"Its answers have a mean probability of {percent(own.probability)}, and {percent(found.accuracy)} "
        "are right"
    )
    if found.interval and not found.interval[0] <= own.probability <= found.interval[1]:
        words += f", so it is {'too confident' if own.probability > found.accuracy else 'too cautious'}"
    return f"{words}. The expected calibration error is {100 * own.error:.1f} points."


def on_verdicts(found: Evaluation) -> Iterator[str]:
    if not (verdicts := found.verdicts):
        return
    strange = verdicts.unknown_classes
    if sure := verdicts.sure:
        yield f"Sure answers are right in {_share(sure)}. The aim is {100 * verdicts.precision:g}%."
        if strange.sure:
            yield f"That counts {count(strange.sure, 'sure answer')} for unknown classes as wrong."
        if sure.interval[1] < verdicts.precision:
            yield "That falls short, so don't rely on `sure` for such images. Add some to the examples."
    else:
        aim = f"{100 * verdicts.precision:g}%"
        yield f"No answer is sure at a precision of {aim}. Add examples, or lower --precision."
    if found.strangers:
        caught = f"{strange.unknown:,} of {count(len(found.strangers), 'image')}"
        yield f"The verdict `unknown` catches {caught} of unknown classes."


def tallies(found: Evaluation) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """How many are sure, unsure and unknown, for each kind of image that there is."""
    if verdicts := found.verdicts:
        for name, own in (
            ("its classes", verdicts.known_classes),
            ("unknown classes", verdicts.unknown_classes),
        ):
            if any(images := (own.sure, own.unsure, own.unknown)):
                yield name, images


def mix_ups(found: Evaluation) -> list[MixUp]:
    """The commonest first."""
    pairs = (
        MixUp(true.label, given.label, images, true.images)
        for true, row in zip(found.classes, found.confusion, strict=True)
        for given, images in zip(found.classes, row, strict=True)
        if images and given is not true
    )
    return sorted(pairs, key=lambda pair: -pair.images)


def in_matrix(found: Evaluation) -> list[int]:
    """The numbers of the classes that have an image or an answer."""
    return [number for number, own in enumerate(found.classes) if own.images or own.predicted]


def caveats(found: Evaluation) -> Iterator[str]:
    if found.overlap:
        yield from _on_overlap(found.overlap, found.held_out)
    else:
        yield (
            "This model (format 1) keeps no record of its examples, so make sure that these images aren't "
            "among them. Verdicts need a new `fit`."
        )
    if unknown := [own.label for own in found.unknown_classes]:
        yield (
            f"The model doesn't know {count(len(unknown), 'class')}, so the accuracy leaves out "
            f"{count(len(found.strangers), 'image')}: {listed(unknown)}."
        )
    if absent := [own.label for own in found.classes if not own.images]:
        yield f"No image tests {len(absent):,} of its {len(found.classes):,} classes: {listed(absent)}."


def _on_overlap(overlap: Overlap, held_out: bool) -> Iterator[str]:
    if not held_out:
        yield (
            "The model was fitted on all these images, or on near copies of them, so the figures say "
            "nothing of new ones. Test it on images that it hasn't seen."
        )
        return
    if names := overlap.examples:
        images = count(len(names), "image")
        yield f"The model was fitted on {images} here, which the figures leave out: {listed(names)}."
    if names := overlap.near_copies:
        yield (
            "Images that nearly copy an example are no fair test. "
            f"The figures leave out {len(names):,}: {listed(names)}."
        )
    if names := overlap.same_group:
        yield (
            "Images that share a group with an example may flatter the model. "
            f"The figures include {len(names):,}: {listed(names)}."
        )


def _share(share: Share) -> str:
    return f"{percent(share.accuracy)} ({span(share.interval)}) of {count(share.images, 'image')}"
