"""Fit a model again, on what it kept of its examples and on new ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fsl_tui.classify.examples import (
    MAX_UNLABELLED,
    LabelledImages,
    UnlabelledImages,
    check_size,
    limit_unlabelled,
)
from fsl_tui.classify.fit import Fitter
from fsl_tui.classify.labels import match_labels
from fsl_tui.core.classifier.examples import USER_ORIGINS, Examples, ImagePool, Label, merge_pools
from fsl_tui.core.classifier.model import Model, SuspectLabel
from fsl_tui.core.datasets.items import Origin
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Feedback, Notify, indented_list
from fsl_tui.core.quantities import count
from fsl_tui.storage.workspace import Files

_MOST_NAMED = 10


def update(
    files: Files,
    model: Model,
    labelled: LabelledImages | None,
    feedback: Feedback,
    others: UnlabelledImages | None = None,
) -> tuple[Model, list[SuspectLabel]]:
    """Return the updated model, and the examples that look mislabelled.

    What the user now says of an image replaces what was said before. Images are recognised by their pixels.
    """
    old, fitter = model.require_named_examples(), Fitter(files, model.require_ensemble(), feedback)
    classes: dict[Label, Label] = {}
    new: list[Examples] = []
    if labelled:
        classes = _classes_meant(labelled.labels, model)
        check_size([classes[label] for label in labelled.labels], least_classes=0)
        new = [_relabel(fitter.embed_examples(labelled), classes, model, feedback.notify)]
    new_others = fitter.embed_pool(others, "other")

    given_again = {record.fingerprint for part in new for record in part.records}
    given_again.update(new_others.fingerprints if new_others else ())
    kept = old.only([n for n, record in enumerate(old.records) if record.fingerprint not in given_again])
    all_others = _merge_others(old.others, new_others, feedback.notify)
    examples = replace(Examples.of(kept, *new), unlabelled=old.unlabelled, others=all_others)
    examples = fitter.clean(examples, [*model.classes, *classes.values()])
    del kept, new  # with 5,000 examples, each is a quarter of a gigabyte

    updated, suspects = fitter.fit(examples, model.scale)
    new_version = [] if updated.history[-1] == model.history[-1] else updated.history
    return replace(updated, history=[*model.history, *new_version]), suspects


def describe_changes(before: Examples, after: Examples) -> Iterator[str]:
    """Yield lines that say what an update has changed. They hold the user's text, unescaped."""
    old = {record.fingerprint: record.label for record in before.records}
    new = {record.fingerprint: record.label for record in after.records}
    moved = [record for record in before.records if new.get(record.fingerprint) != record.label]
    changes = [
        f"{verb} {count(number, noun)}{ending}"
        for verb, number, noun, ending in (
            ("added", len(new.keys() - old.keys()), "example", ""),
            ("corrected", sum(record.fingerprint in new for record in moved), "label", ""),
            ("dropped", len(old.keys() - new.keys()), "example", ""),
            ("added", len(after.others or ()) - len(before.others or ()), "image", " outside the classes"),
        )
        if number > 0
    ]
    yield f"{', '.join(changes).capitalize()}." if changes else "The model already had all of these images."
    moves = [
        f"{record.name} was {record.label}, and is now {new.get(record.fingerprint, 'no example')}"
        for record in moved
    ]
    yield from indented_list(moves, _MOST_NAMED)
    for label in after.classes:
        if label not in before.classes:
            yield f"New class: {label}.{suggestion(str(label), list(map(str, before.classes)))}"


def _classes_meant(labels: Sequence[Label], model: Model) -> dict[Label, Label]:
    """Return the class that each label means. A new class takes the old ones' type, so that all sort."""
    classes, label_type = match_labels(labels, model.classes), type(model.classes[0])
    for label in dict.fromkeys(labels):
        if label in classes:
            continue
        if label_type is not bool:  # True and False leave no room for a third class
            with suppress(ValueError):
                classes[label] = label_type(str(label))
        if label not in classes:
            raise InputError(
                f"The model's classes, such as {model.classes[0]}, aren't text, so {label} can't join "
                "them. Give a label of that kind, or fit again with text as labels."
            )
    return classes


def _relabel(given: Examples, classes: Mapping[Label, Label], model: Model, notify: Notify) -> Examples:
    """Return the given examples under the model's labels, less the guesses about images that it has.

    An image that is given without a group keeps the one that it had. A table of predictions doesn't show
    what the user changed, and may be of an earlier model. So it never changes a label of the user's, and for
    a new image, a label that differs from the model's answer counts as corrected.
    """
    examples = model.require_examples()
    old_records, old_labels = {record.fingerprint: record for record in examples.records}, examples.labels
    answers = model.head.scores(given.features).argmax(1).tolist()
    records, accepted, overruled = [], [], []
    for number, record in enumerate(given.records):
        label, origin, old = classes[record.label], record.origin, old_records.get(record.fingerprint)
        labelled_by_user = old.origin in USER_ORIGINS if old else record.fingerprint in old_labels
        if origin in USER_ORIGINS or not labelled_by_user:
            accepted.append(number)
        elif origin is Origin.PREDICTED and old_labels[record.fingerprint] != label:
            overruled.append(record.name)
        if origin is Origin.PREDICTED:
            origin = Origin.GUESSED if label == model.classes[answers[number]] else Origin.CORRECTED
        if old and old.label == label and old.origin is Origin.INDEPENDENT:
            origin = old.origin
        group = record.group or (old and old.group)
        records.append(record.model_copy(update={"label": label, "group": group, "origin": origin}))
    if overruled:
        notify(
            f"Your earlier label stays for {count(len(overruled), 'image')}, such as {overruled[0]}, since "
            "the new one may be a guess. To correct it, give the image in a folder of its class."
        )
    return replace(given, records=records).only(accepted)


def _merge_others(old: ImagePool | None, new: ImagePool | None, notify: Notify) -> ImagePool | None:
    """Merge the images outside the classes, up to the limit. An empty `new` stays, so that it is reported."""
    if (merged := merge_pools(old, new)) and len(merged) > MAX_UNLABELLED:
        surplus = set(merged.fingerprints) - set(limit_unlabelled(merged.fingerprints, notify))
        return merge_pools(merged, without=surplus)
    return merged or new
