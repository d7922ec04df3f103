"""Test a model on labelled images."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from fsl_tui.classify import examples
from fsl_tui.classify.evaluation import Evaluation, Mistake, Overlap, Tally, UnknownClass, Verdicts
from fsl_tui.classify.evaluation_words import caveats, listed
from fsl_tui.classify.folder_names import folder_names
from fsl_tui.classify.matching import matched
from fsl_tui.classify.trial import UNKNOWN_CLASS, Trial, tried
from fsl_tui.core.classifier import metrics
from fsl_tui.core.classifier.copies import near_copies, repeat_an_example, signatures
from fsl_tui.core.classifier.examples import Examples, Label, _connected
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.importing import Progress, unwatched
from fsl_tui.core.datasets.readers import Hints
from fsl_tui.core.datasets.versions import listed_sets, within_groups
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.scale import NO_WISHES, PixelWishes

_MOST_HINTS = 5


def evaluate_path(
    model: Model,
    path: Path,
    notify: Notify,
    hints: Hints | None = None,
    grouping: examples.Grouping | None = None,
    precision: float | None = None,
    progress: Progress = unwatched,
    pictures: int = 0,
    pixels: PixelWishes = NO_WISHES,
) -> Evaluation:
    """Any layout that `data add` reads. `notify` hears of the layout, and of files that are left out."""
    scale = model.scale.overridden(pixels)
    if model.examples and model.examples.why_unnamed:
        notify("Without the model's companion file, cropped or shifted copies of its examples count as new.")
    with examples.of_path(path, hints, grouping or examples.Grouping(), notify, scale, testing=True) as given:
        return evaluate(model, given.images, given.labels, precision, progress, pictures)


def evaluate(
    model: Model,
    images: Iterable[examples.Named],
    labels: Sequence[Label],
    precision: float | None = None,
    progress: Progress = unwatched,
    pictures: int = 0,
) -> Evaluation:
    """`labels` are those of all the images, which are taken one by one.

    The first `pictures` of the mistakes, and of the strangers, have their picture.
    """
    meant = matched(labels, model.classes)
    if not meant:
        given = list(dict.fromkeys(labels))
        raise InputError(
            f"None of the labels ({listed(given)}) is a class of the model, which knows "
            f"{listed(model.classes)}. Give images of those classes, under those names."
        )
    numbers = {label: model.classes.index(own) for label, own in meant.items()}
    trial = tried(model, images, numbers, precision, pictures, lambda n: progress("Testing", n, len(labels)))
    known = trial.classes != UNKNOWN_CLASS
    if not known.any():
        raise InputError("No image of a class that the model knows could be read.")
    progress("Looking for near copies", 0, None)
    sets, repeated = _near_copies(trial, model)
    copies = torch.from_numpy(within_groups(sets.numpy(), [record.group for record in trial.records]))
    clusters, new = _clusters(trial, copies), known & ~trial.fitted & ~repeated
    held_out = bool(new.any())
    counted = new if held_out else known

    answered = metrics.Answered(trial.probabilities[counted], trial.classes[counted], clusters[counted])
    overall, classes = (
        metrics.share(answered.right, answered.clusters),
        metrics.by_class(answered, model.classes),
    )
    assert overall
    recalls = [own.recall for own in classes if own.recall is not None]
    strange = ~known & ~trial.fitted
    found = Evaluation(
        accuracy=overall.accuracy,
        interval=overall.interval if held_out else None,
        images=overall.images,
        right=overall.right,
        independent=len(answered.clusters.unique()),
        held_out=held_out,
        balanced_accuracy=sum(recalls) / len(recalls),
        classes=classes,
        confusion=metrics.confusion(answered).tolist(),
        calibration=metrics.calibration(answered),
        verdicts=_verdicts(trial, counted, strange, clusters),
        overlap=_overlap(trial, model.examples, clusters, repeated) if model.examples else None,
        near_copies=tuple(tuple(trial.records[n].name for n in own) for own in listed_sets(copies.numpy())),
        unknown_classes=_unknown_classes(trial, strange, model.classes),
        mistakes=_mistakes(trial, counted & ~trial.right, model.classes),
        strangers=_mistakes(trial, strange, model.classes),
    )
    return found.model_copy(update={"warnings": (*caveats(found), *_spellings(labels, meant, model.classes))})


def _near_copies(trial: Trial, model: Model) -> tuple[Tensor, Tensor]:
    """Return a number that each image shares with its near copies, and whether an example is among them."""
    kept = model.examples
    known = kept.records if kept and not kept.why_unnamed else []
    strange: dict[Label, int] = {}
    numbers = {label: number for number, label in enumerate(model.classes)}
    labels = [numbers[record.label] for record in known] + [
        strange.setdefault(record.label, -1 - len(strange)) if number == UNKNOWN_CLASS else number
        for record, number in zip(trial.records, trial.classes.tolist(), strict=True)
    ]
    thumbnails = torch.cat([kept.thumbnails, trial.thumbnails]) if kept and known else trial.thumbnails
    names = [record.name for record in (*known, *trial.records)]
    every = near_copies(thumbnails, torch.tensor(labels), names, settled=len(known))
    sets, of_examples = every[len(known) :], [every[: len(known)]]
    if kept and trial.signatures is not None:
        support, theirs = kept.support(model.bursts), signatures(kept.features)
        for number in range(len(model.classes)):
            if (own := trial.classes == number).any():
                found = repeat_an_example(
                    trial.signatures[own], theirs, support.bursts, support.labels == number
                )
                of_examples.append(sets[own][found])
    return sets, torch.isin(sets, torch.cat(of_examples))


def _clusters(trial: Trial, copies: Tensor) -> Tensor:
    """A number for each image. Copies, near copies and the images of one group share it."""
    first: dict[object, int] = {}
    same = [
        (number, first.setdefault(key, number))
        for number, (record, copy) in enumerate(zip(trial.records, copies.tolist(), strict=True))
        for key in (record.fingerprint, record.group, ("near copies", copy))
        if key is not None
    ]
    return _connected(torch.tensor(same), len(trial.records))


def _overlap(trial: Trial, kept: Examples, clusters: Tensor, repeated: Tensor) -> Overlap:
    known, groups = trial.classes != UNKNOWN_CLASS, {record.group for record in kept.records} - {None}
    new = known & ~trial.fitted & ~repeated
    grouped = new & torch.tensor([record.group in groups for record in trial.records])

    def names(which: Tensor) -> tuple[str, ...]:
        return tuple(trial.records[number].name for number in which.nonzero()[:, 0].tolist())

    def unless_the_same(which: Tensor) -> metrics.Share | None:
        differs = new.any() and not which.equal(new)
        return metrics.share(trial.right[which], clusters[which]) if differs else None

    return Overlap(
        examples=names(trial.fitted),
        near_copies=names(repeated & ~trial.fitted),
        same_group=names(grouped),
        with_examples=unless_the_same(known),
        without_related=unless_the_same(new & ~grouped),
    )


def _verdicts(trial: Trial, counted: Tensor, strange: Tensor, clusters: Tensor) -> Verdicts | None:
    if trial.precision is None:
        return None

    def tally(which: Tensor) -> Tally:
        found = Counter(trial.verdicts[number] for number in which.nonzero()[:, 0].tolist())
        return Tally(sure=found["sure"], unsure=found["unsure"], unknown=found["unknown"])

    sure = (counted | strange) & torch.tensor([verdict == "sure" for verdict in trial.verdicts])
    return Verdicts(
        precision=trial.precision,
        known_classes=tally(counted),
        unknown_classes=tally(strange),
        sure=metrics.share(trial.right[sure], clusters[sure]),
    )


def _unknown_classes(trial: Trial, strange: Tensor, classes: Sequence[Label]) -> tuple[UnknownClass, ...]:
    of_label, answers = defaultdict[Label, list[int]](list), trial.probabilities.argmax(1).tolist()
    for number in strange.nonzero()[:, 0].tolist():
        of_label[trial.records[number].label].append(number)
    return tuple(
        UnknownClass(
            label=label,
            images=len(own),
            taken_for=classes[Counter(answers[n] for n in own).most_common(1)[0][0]],
            caught=None if trial.precision is None else sum(trial.verdicts[n] == "unknown" for n in own),
        )
        for label, own in sorted(of_label.items(), key=lambda pair: -len(pair[1]))
    )


def _mistakes(trial: Trial, which: Tensor, classes: Sequence[Label]) -> tuple[Mistake, ...]:
    top, answers = (own.tolist() for own in trial.probabilities.max(1))
    truth = trial.classes.tolist()
    return tuple(
        Mistake(
            name=trial.records[n].name,
            label=trial.records[n].label if truth[n] == UNKNOWN_CLASS else classes[truth[n]],
            predicted=classes[answers[n]],
            probability=top[n],
            verdict=trial.verdicts[n],
            picture=trial.pictures.get(n),
        )
        for n in sorted(which.nonzero()[:, 0].tolist(), key=lambda n: -top[n])
    )


def _spellings(
    labels: Sequence[Label], meant: Mapping[Label, Label], classes: Sequence[Label]
) -> Iterator[str]:
    folders = folder_names(classes)
    if other := [
        f"{label} as {own}" for label, own in meant.items() if str(label) not in (str(own), folders[own])
    ]:
        yield (
            "Some labels are spelt differently from the model's classes. They are read like this: "
            f"{listed(other)}."
        )
    absent = [str(own) for own in classes if own not in meant.values()]
    unknown = (str(label) for label in dict.fromkeys(labels) if label not in meant)
    hints = [
        f"The model has no class {label}.{near}" for label in unknown if (near := suggestion(label, absent))
    ]
    yield from hints[:_MOST_HINTS]
