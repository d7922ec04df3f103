"""Describe a model: in sentences for `fit` and `model update`, and as facts for `model inspect`.

The sentences hold the user's text, unescaped.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fsl_tui.classify.model_file import companion_of
from fsl_tui.core.classifier.estimate import Accuracy, Trial
from fsl_tui.core.classifier.features import CLASSICAL, DINO, ENCODER, PIXELS, SIGLIP
from fsl_tui.core.classifier.members import TRAINED_ON, MemberSpec
from fsl_tui.core.classifier.model import Model, SuspectLabel
from fsl_tui.core.datasets.items import Origin, as_text
from fsl_tui.core.datasets.versions import listed_sets
from fsl_tui.core.feedback import indented_list
from fsl_tui.core.quantities import count

_MOST_SUSPECTS = 20
_LEAST_GAIN = 0.02  # in accuracy, for which more examples are said to help
_UNEVEN = 1.4  # the largest class, over the size that even classes would have
_GUESSES = {
    Origin.GUESSED: "left as guessed",
    Origin.CORRECTED: "corrected",
    Origin.PREDICTED: "taken as guessed, since their source doesn't show which you corrected",
}
_NO_WEIGHTS = "none needed: it has no trained weights"
_LICENCES = {CLASSICAL: _NO_WEIGHTS, PIXELS: _NO_WEIGHTS, DINO: "Apache 2.0", SIGLIP: "Apache 2.0"}


def saved_line(model: Model, path: Path) -> str:
    images = len(model.require_examples().records)
    contents = f"{count(len(model.classes), 'class')}, from {count(images, 'image')}"
    return f"Saved {as_text(str(path))} ({path.stat().st_size / 1e6:.1f} MB): {contents}."


def privacy_line(model: Model, path: Path) -> str:
    """Say where the examples' names, groups and thumbnails are."""
    if model.format == 2:
        return (
            "This file of format 2 holds its examples' names, groups and thumbnails. Before you hand it on, "
            "run `fsl-tui model update MODEL`, which moves them to a companion file."
        )
    if why := model.require_examples().why_unnamed:
        return f"--explain and `model update` can't be used, since {as_text(why)}."
    pictures = " But its member `pixels` holds small pictures of them." * (PIXELS in model.head.weights)
    return (
        f"The examples' names, groups and thumbnails are in {as_text(str(companion_of(path)))}. "
        f"Keep that for --explain and updates, and hand on only the model.{pictures}"
    )


def summary(model: Model, suspects: Sequence[SuspectLabel]) -> Iterator[str]:
    """Yield the lines on a new model: its members, its estimated accuracy, and doubtful labels."""
    examples = model.require_examples()
    yield "It combines these kinds of features, with these weights:"
    yield from (f"{weight:8.1%}  {name}" for name, weight in model.head.weights.items())
    if model.head.names is not None and model.head.names.any():
        yield "It also compares each image with the names of the classes."
    if examples.unlabelled:
        yield f"It also learnt from {count(len(examples.unlabelled), 'unlabelled image')}."
    if examples.others:
        others = count(len(examples.others), "image")
        yield f"It knows {others} outside these classes, for `predict --verdict`."
    yield from estimate_lines(model)
    if model.estimate.accuracy and not model.estimate.judges_labels:
        yield "It isn't accurate enough to say whether any example is mislabelled."
    if suspects:
        yield "These look mislabelled, though they may just be hard:"
        lines = [
            f"{doubt.name} is under {doubt.label}, and looks like {doubt.likelier} ({doubt.probability:.0%})"
            for doubt in suspects
        ]
        yield from indented_list(lines, _MOST_SUSPECTS)


def estimate_lines(model: Model) -> Iterator[str]:
    """Yield what the estimate rests on, and then the estimate or the reason why there is none."""
    estimate = model.estimate
    yield from (_trial_line(trial, any(other.kept for other in estimate.trials)) for trial in estimate.trials)
    origins = Counter(record.origin for record in (model.examples.records if model.examples else ()))
    has_guesses = origins.total() > origins[Origin.INDEPENDENT]
    units = ["independently labelled image" if has_guesses else "image"]  # what is held out as one
    units += ["set of near copies"] * bool(estimate.bursts) + ["group"] * bool(estimate.groups)
    unit = " or ".join(units)
    if has_guesses:
        parts = [f"{origins[origin]:,} {words}" for origin, words in _GUESSES.items() if origins[origin]]
        share = f"{origins.total() - origins[Origin.INDEPENDENT]:,} of its {origins.total():,} labels"
        yield f"{share} come from a model's predictions: {', '.join(parts)}."
    if estimate.bursts:
        yield (
            f"{estimate.near_copies:,} images are near copies, in {count(estimate.bursts, 'set')}. Each set "
            "counts as one image. `fsl-tui model inspect --format json` lists them. Images in different "
            "groups are never joined."
        )
    if has_guesses and not origins[Origin.INDEPENDENT]:
        yield (
            "No image is labelled independently, so its accuracy can't be estimated, and no answer is sure. "
            "Label two or more images per class without looking at a model's answers, and add them."
        )
    elif estimate.accuracy:
        yield from _accuracy_lines(model, estimate.accuracy, unit, has_guesses)
    elif estimate.groups == 1:
        yield "All its examples are from one group, so its accuracy on another group can't be estimated."
    else:
        yield f"With one {unit} per class, its accuracy can't be estimated. Add another to each class."
        yield "Until then its probabilities are unchecked, and may be much too high."


def _trial_line(trial: Trial, any_kept: bool) -> str:
    if not trial.probabilities:
        return f"{trial.member} is left out, since no example could be held out to test it."
    with_it, without = trial.probabilities
    reason = "another source did better" if any_kept else "it shows no gain"
    return (
        f"{trial.member} is {'kept' if trial.kept else f'left out, since {reason}'}. On held-out examples, "
        f"the right class has a mean probability of {with_it:.1%} with it, and {without:.1%} without."
    )


def _accuracy_lines(model: Model, accuracy: Accuracy, unit: str, has_guesses: bool) -> Iterator[str]:
    estimate, classes, chance = model.estimate, model.classes, 1 / len(model.classes)
    by_group = f", with each of {count(estimate.groups, 'group')} held out as a whole" * bool(estimate.groups)
    yield (
        f"Estimated accuracy: {accuracy.mean:.0%} (95% interval {accuracy.low:.0%} to {accuracy.high:.0%}), "
        f"by cross-validation on {count(accuracy.images, 'image')}{by_group}. Chance is {chance:.0%}."
    )
    if estimate.commonest and estimate.commonest >= _UNEVEN * chance and not estimate.unestimated:
        chance = estimate.commonest
        yield (
            f"The classes are uneven: always answering the largest would score {chance:.0%}. "
            f"With every class counted equally, the accuracy is {estimate.balanced:.0%}."
        )
    if untested := [str(classes[number]) for number in estimate.unestimated]:
        left_out = f"{count(len(untested), 'class')} with {'at most' if has_guesses else 'only'} one {unit}"
        yield f"The estimate leaves out {left_out}: {', '.join(untested)}."
    for pair in estimate.confusions:
        first, second = (classes[number] for number in pair.classes)
        yield f"It confuses {first} and {second}: {pair.mistakes:,} of their {pair.images:,} images."
    if accuracy.low <= chance:
        yield (
            "The interval includes chance, so the model may be no better than guessing. Add "
            f"{'groups' if estimate.groups else 'examples'}."
        )
    elif has_guesses:
        yield "The estimate tests only independently labelled images, on models that learnt from no guess."
    elif estimate.doubled and estimate.doubled - accuracy.mean >= _LEAST_GAIN:
        yield f"More examples would help: expect about {estimate.doubled:.0%} from twice as many."
    elif estimate.doubled:
        yield "More examples like these would add little accuracy, but would narrow the interval."


def facts(model: Model) -> dict[str, Any]:
    """Return the JSON of `model inspect`. What a model of format 1 didn't keep is None."""
    examples, accuracy = model.examples, model.estimate.accuracy
    sizes = Counter(record.label for record in examples.records) if examples else None
    specs = {member.spec.name: member.spec for member in model.members.members}
    return {
        "format": model.format,
        "versions": dict(model.written_by),
        "classes": [{"label": label, "examples": sizes and sizes[label]} for label in model.classes],
        "members": [
            {
                "name": name,
                "weight": weight,
                "size": specs[name].size if specs else None,
                "licence": _licence(name, specs),
            }
            for name, weight in model.head.weights.items()
        ],
        "unlabelled": len(examples.unlabelled or ()) if examples else None,
        "others": len(examples.others or ()) if examples else None,
        "near_copies": _near_copy_names(model),
        "estimate": accuracy and accuracy.model_dump(),
    }


def _near_copy_names(model: Model) -> list[list[str]] | None:
    """Return the names in each set of near copies, or None without the companion file that has them."""
    if model.examples is None or model.examples.why_unnamed or model.bursts is None:
        return None
    records = model.examples.records
    return sorted(sorted(records[n].name for n in numbers) for numbers in listed_sets(model.bursts.numpy()))


def _licence(name: str, specs: Mapping[str, MemberSpec]) -> str:
    if (spec := specs.get(name)) and spec.base:
        source = name.removeprefix(spec.base + TRAINED_ON)
        return f"{_licence(spec.base, specs)}, and the terms of the dataset {source}"
    if name in _LICENCES:
        return _LICENCES[name]
    if name.startswith(ENCODER):
        return f"the terms of the dataset {name.removeprefix(ENCODER)}, on which it was trained here"
    if spec and spec.network and spec.network.repository:
        return f"as on the model card of {spec.network.repository}"
    return "that of the weights that you gave"
