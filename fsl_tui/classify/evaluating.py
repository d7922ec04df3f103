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
from fsl_tui.core.classifier.examples import Examples, Label, _connected
from fsl_tui.core.classifier.lookalikes import lookalikes
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.importing import Progress, unwatched
from fsl_tui.core.datasets.layouts import Hints
from fsl_tui.core.datasets.scale import NO_WISHES, PixelWishes
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.feedback import Notify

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
    held_out = bool((known & ~trial.fitted).any())
    counted = known & ~trial.fitted if held_out else known

    progress("Looking for near copies", 0, None)
    clusters = _clusters(trial)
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
        overlap=_overlap(trial, model.examples, clusters) if model.examples else None,
        unknown_classes=_unknown_classes(trial, strange, model.classes),
        mistakes=_mistakes(trial, counted & ~trial.right, model.classes),
        strangers=_mistakes(trial, strange, model.classes),
    )
    return found.model_copy(update={"warnings": (*caveats(found), *_spellings(labels, meant, model.classes))})


def _clusters(trial: Trial) -> Tensor:
    """A number for each image. Copies, near copies and the images of one group share it."""
    first: dict[object, int] = {}
    same = [
        (number, first.setdefault(key, number))
        for number, record in enumerate(trial.records)
        for key in (record.fingerprint, record.group)
        if key is not None
    ]
    near = [own[lookalikes(trial.thumbnails[own])] for _, own in _each_class(trial)]
    return _connected(torch.cat([torch.tensor(same), *near]), len(trial.records))


def _each_class(trial: Trial) -> Iterator[tuple[int, Tensor]]:
    """Each known class, and the numbers of its images."""
    for number in trial.classes[trial.classes != UNKNOWN_CLASS].unique().tolist():
        yield number, (trial.classes == number).nonzero()[:, 0]


def _overlap(trial: Trial, kept: Examples, clusters: Tensor) -> Overlap:
    """Near copies stay in the main figures, since simple images of one class can be that alike by nature."""
    near, classes = torch.zeros_like(trial.fitted), kept.classes
    for number, images in _each_class(trial):
        own = images[~trial.fitted[images]]
        theirs = [n for n, record in enumerate(kept.records) if record.label == classes[number]]
        near[own[lookalikes(trial.thumbnails[own], kept.thumbnails[theirs])[:, 0]]] = True
    known, groups = trial.classes != UNKNOWN_CLASS, {record.group for record in kept.records} - {None}
    new = known & ~trial.fitted
    grouped = new & torch.tensor([record.group in groups for record in trial.records])

    def names(which: Tensor) -> tuple[str, ...]:
        return tuple(trial.records[number].name for number in which.nonzero()[:, 0].tolist())

    def unless_the_same(which: Tensor) -> metrics.Share | None:
        differs = new.any() and not which.equal(new)
        return metrics.share(trial.right[which], clusters[which]) if differs else None

    return Overlap(
        examples=names(trial.fitted),
        near_copies=names(near),
        same_group=names(grouped),
        with_examples=unless_the_same(known),
        without_related=unless_the_same(new & ~near & ~grouped),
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
