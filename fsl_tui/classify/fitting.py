"""Fit a classifier: choose its members, embed the examples, and weigh the members on them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fsl_tui.classify.choice import Choice
from fsl_tui.classify.choosing import Chosen, class_names
from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import Labelled, Unlabelled, check_size
from fsl_tui.classify.gathering import Gatherer, without_copies
from fsl_tui.core.classifier.examples import Examples, Label, pooled
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.scale import Scale
from fsl_tui.study.lab import Lab


@dataclass(frozen=True)
class Doubt:
    """An example that looks mislabelled."""

    name: str
    label: Label
    likelier: Label
    probability: float


def fit(
    lab: Lab,
    given: Labelled,
    choice: Choice,
    feedback: Feedback,
    unlabelled: Unlabelled | None = None,
    others: Unlabelled | None = None,
) -> tuple[Model, list[Doubt]]:
    check_size(given.labels)
    ensemble = Chosen(lab, choice, feedback).ensemble
    gatherer = Gatherer(ensemble, Embeddings(lab.files.embeddings), feedback)
    examples = replace(
        gatherer.examples(given),
        unlabelled=gatherer.pool(unlabelled, "unlabelled"),
        others=gatherer.pool(others, "other"),
    )
    examples = settled(lab, ensemble, examples, given.labels, feedback)
    return fitted(ensemble, examples, given.scale, feedback)


def settled(
    lab: Lab, ensemble: Ensemble, gathered: Examples, labels: Iterable[Label], feedback: Feedback
) -> Examples:
    """Each image in one role, and with the classes' names. `labels` are the classes that were meant."""
    examples = gathered.only(without_copies(gathered.records, set(labels), feedback.notify))
    marks = {record.fingerprint for record in gathered.records}
    others = pooled(gathered.others, without=marks)
    unlabelled = pooled(gathered.unlabelled, without=marks.union(others.fingerprints if others else ()))
    for kind, before, after in (
        ("unlabelled", gathered.unlabelled, unlabelled),
        ("other", gathered.others, others),
    ):
        if before is not None and not after:
            feedback.notify(f"The {kind} images add nothing: each is unreadable, or is already an example.")
    names = class_names(lab, ensemble, examples.classes, feedback)
    return replace(examples, names=names, unlabelled=unlabelled, others=others)


def fitted(
    ensemble: Ensemble, examples: Examples, scale: Scale, feedback: Feedback
) -> tuple[Model, list[Doubt]]:
    feedback.progress("Cross-validating", 0, None)
    with memory_reported("fitting"):
        model, suspects = Model.fit(ensemble, examples, scale=scale)
    doubts = [
        Doubt(own.name, own.label, model.classes[suspect.likelier], suspect.probability)
        for suspect in suspects
        for own in [examples.records[suspect.number]]
    ]
    return model, doubts
