"""What `fit` says of the model that it made, in plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fsl_tui.core.classifier import companion
from fsl_tui.core.classifier.features import PIXELS
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.items import Origin, as_text
from fsl_tui.core.quantities import count

if TYPE_CHECKING:
    from fsl_tui.classify.fitting import Doubt  # it brings the database, which `predict` does without

_MOST_DOUBTS = 20
_LEAST_GAIN = 0.02
_UNEVEN = 1.4  # times the size of an even class


def saved_line(model: Model, path: Path) -> str:
    size = f"{count(len(model.classes), 'class')}, from {count(len(model.kept.records), 'image')}"
    return f"Saved {as_text(str(path))} ({path.stat().st_size / 1e6:.1f} MB): {size}."


def privacy_line(model: Model, path: Path) -> str:
    """Say where the examples' names, groups and thumbnails are."""
    if model.format == 2:
        return (
            "This file of format 2 holds its examples' names, groups and thumbnails. Before you hand it on, "
            "run `fsl-tui model update MODEL`, which moves them to a companion file."
        )
    if why := model.kept.why_unnamed:
        return f"--explain and `model update` can't be used, since {as_text(why)}."
    pictures = " But its member `pixels` holds small pictures of them." * (PIXELS in model.head.weights)
    return (
        f"The examples' names, groups and thumbnails are in {as_text(str(companion.path_for(path)))}. "
        f"Keep that for --explain and updates, and hand on only the model.{pictures}"
    )


def summary(model: Model, doubts: Sequence["Doubt"]) -> Iterator[str]:
    """Lines, which hold the user's own text."""
    assert model.examples
    yield "It combines these kinds of features, with these weights:"
    yield from (f"{weight:8.1%}  {name}" for name, weight in model.head.weights.items())
    if model.head.names is not None and model.head.names.any():
        yield "It also compares each image with the names of the classes."
    if unlabelled := model.examples.unlabelled:
        yield f"It also learnt from {count(len(unlabelled), 'unlabelled image')}."
    if others := model.examples.others:
        yield f"It knows {count(len(others), 'image')} outside these classes, for `predict --verdict`."
    yield from estimate_lines(model)
    yield from _doubts(model, doubts)


def estimate_lines(model: Model) -> Iterator[str]:
    estimate, classes, groups = model.estimate, model.classes, model.estimate.groups
    origins = Counter(record.origin for record in (model.examples.records if model.examples else ()))
    predicted = origins.total() - origins[Origin.INDEPENDENT]
    kinds = [
        kind for kind, present in (("set of near copies", estimate.bursts), ("group", groups)) if present
    ]
    unit = " or ".join(["independently labelled image" if predicted else "image", *kinds])
    if predicted:
        yield _on_guesses(origins)
    if estimate.bursts:
        sets = "1 set" if estimate.bursts == 1 else f"{estimate.bursts:,} sets"
        yield (
            f"{estimate.near_copies:,} images are near copies, in {sets}. Each set counts as one image. "
            "`fsl-tui model inspect --format json` lists them. Images in different groups are never joined."
        )
    if predicted and not origins[Origin.INDEPENDENT]:
        yield (
            "No image is labelled independently, so its accuracy can't be estimated, and no answer is sure. "
            "Label two or more images per class without looking at a model's answers, and add them."
        )
        return
    if (found := estimate.accuracy) is None and groups == 1:
        yield "All its examples are from one group, so its accuracy on another group can't be estimated."
        return
    if found is None:
        yield f"With one {unit} per class, its accuracy can't be estimated. Add another to each class."
        yield "Until then its probabilities are unchecked, and may be much too high."
        return
    whole = f", with each of {count(groups, 'group')} held out as a whole" if groups else ""
    yield (
        f"Estimated accuracy: {found.mean:.0%} (95% interval {found.low:.0%} to {found.high:.0%}), by "
        f"cross-validation on {count(found.images, 'image')}{whole}. Chance is {1 / len(classes):.0%}."
    )
    chance = 1 / len(classes)
    if estimate.commonest and estimate.commonest >= _UNEVEN * chance and not estimate.unestimated:
        chance = estimate.commonest
        yield (
            f"The classes are uneven: always answering the largest would score {chance:.0%}. "
            f"With every class counted equally, the accuracy is {estimate.balanced:.0%}."
        )
    if alone := [str(classes[number]) for number in estimate.unestimated]:
        left_out = f"{count(len(alone), 'class')} with {'at most' if predicted else 'only'} one {unit}"
        yield f"The estimate leaves out {left_out}: {', '.join(alone)}."
    for pair in estimate.confusions:
        first, second = (classes[number] for number in pair.classes)
        yield f"It confuses {first} and {second}: {pair.mistakes:,} of their {pair.images:,} images."
    if found.low <= chance:
        yield (
            "The interval includes chance, so the model may be no better than guessing. Add "
            f"{'groups' if groups else 'examples'}."
        )
    elif predicted:
        yield "The estimate tests only independently labelled images, on models that learnt from no guess."
    elif estimate.doubled and estimate.doubled - found.mean >= _LEAST_GAIN:
        yield f"More examples would help: expect about {estimate.doubled:.0%} from twice as many."
    elif estimate.doubled:
        yield "More examples like these would add little accuracy, but would narrow the interval."


def _on_guesses(origins: Counter[Origin]) -> str:
    kinds = {
        Origin.GUESSED: "left as guessed",
        Origin.CORRECTED: "corrected",
        Origin.PREDICTED: "taken as guessed, since their source doesn't show which you corrected",
    }
    parts = ", ".join(f"{origins[origin]:,} {words}" for origin, words in kinds.items() if origins[origin])
    predicted = origins.total() - origins[Origin.INDEPENDENT]
    return f"{predicted:,} of its {origins.total():,} labels come from a model's predictions: {parts}."


def promise_note(model: Model, precision: float | None) -> str | None:
    """What to say if the examples are too few to show that `sure` is right so often."""
    if precision == 0:
        return None
    if (promise := model.promise(precision)) is None:
        return (
            "No example could be held out, so no answer is called sure or unknown. Add another independently "
            "labelled example to each class, or take every answer with --precision 0."
        )
    if model.judge and model.judge.one_sided:
        return (
            "Examples of only one class could be held out, so no answer is called sure. Add examples of the "
            "others, or take every answer with --precision 0."
        )
    if promise.kept:
        return None
    few = (
        f"The examples are too few to promise that `sure` is right {100 * promise.precision:g}% of the time."
    )
    if not promise.sure:
        return f"{few} None of them would be sure when held out. Add examples, or lower --precision."
    return (
        f"{few} {promise.right:,} of the {count(promise.sure, 'held-out example')} called sure were right, "
        f"which proves only {promise.shown:.0%}. Add examples, or check it with `fsl-tui evaluate`."
    )


def _doubts(model: Model, doubts: Sequence["Doubt"]) -> Iterator[str]:
    if model.estimate.accuracy and not model.estimate.judges_labels:
        yield "It isn't accurate enough to say whether any example is mislabelled."
    if doubts:
        yield "These look mislabelled, though they may just be hard:"
    for doubt in doubts[:_MOST_DOUBTS]:
        likelier = f"{doubt.likelier} ({doubt.probability:.0%})"
        yield f"  {doubt.name} is under {doubt.label}, and looks like {likelier}"
    if len(doubts) > _MOST_DOUBTS:
        yield f"  and {len(doubts) - _MOST_DOUBTS:,} more"
