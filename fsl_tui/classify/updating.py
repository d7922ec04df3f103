"""Fit a model again, on what it kept of its examples and on new ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import MAX_UNLABELLED, Labelled, Unlabelled, check_size, evenly_spread
from fsl_tui.classify.fitting import Doubt, fitted, settled
from fsl_tui.classify.gathering import Gatherer
from fsl_tui.classify.matching import matched
from fsl_tui.core.classifier.examples import USERS, Examples, Label, Pool, pooled
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.items import Origin
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.quantities import count
from fsl_tui.study.lab import Lab

_MOST_NAMED = 10


@dataclass(frozen=True)
class Changes:
    before: Examples
    after: Examples

    def lines(self) -> Iterator[str]:
        """Which hold the user's own text."""
        old, new = (
            {own.fingerprint: own.label for own in side.records} for side in (self.before, self.after)
        )
        moved = [own for own in self.before.records if new.get(own.fingerprint) != own.label]
        corrected = sum(own.fingerprint in new for own in moved)
        others = len(self.after.others or ()) - len(self.before.others or ())
        parts = [
            f"{verb} {count(number, noun)}{rest}"
            for verb, number, noun, rest in (
                ("added", len(new.keys() - old.keys()), "example", ""),
                ("corrected", corrected, "label", ""),
                ("dropped", len(old.keys() - new.keys()), "example", ""),
                ("added", others, "image", " outside the classes"),
            )
            if number > 0
        ]
        yield f"{', '.join(parts).capitalize()}." if parts else "The model already had all of these images."
        for own in moved[:_MOST_NAMED]:
            yield f"  {own.name} was {own.label}, and is now {new.get(own.fingerprint, 'no example')}"
        if len(moved) > _MOST_NAMED:
            yield f"  and {len(moved) - _MOST_NAMED:,} more"
        for label in self.after.classes:
            if label not in self.before.classes:
                yield f"New class: {label}.{suggestion(str(label), list(map(str, self.before.classes)))}"


def update(
    lab: Lab, model: Model, given: Labelled | None, feedback: Feedback, others: Unlabelled | None = None
) -> tuple[Model, list[Doubt]]:
    """What the user says of an image now replaces what was said before. Images are known by their pixels."""
    old = model.named
    assert isinstance(model.members, Ensemble)
    gatherer = Gatherer(model.members, Embeddings(lab.files.embeddings), feedback)
    meant = _classes(given, model) if given else {}
    check_size([meant[label] for label in given.labels] if given else [], least=0)
    new = [_news(gatherer.examples(given), meant, model, feedback.notify)] if given else []
    pool = gatherer.pool(others, "other")
    again = {own.fingerprint for part in new for own in part.records}.union(pool.fingerprints if pool else ())
    kept = old.only([number for number, own in enumerate(old.records) if own.fingerprint not in again])
    every = replace(
        Examples.of(kept, *new), unlabelled=old.unlabelled, others=_limited(old.others, pool, feedback.notify)
    )
    examples = settled(lab, model.members, every, [*model.classes, *meant.values()], feedback)
    del every, kept, new  # with 5,000 examples, each is a quarter of a gigabyte
    updated, doubts = fitted(model.members, examples, model.scale, feedback)
    unchanged = updated.history[-1] == model.history[-1]
    return replace(updated, history=[*model.history, *updated.history[unchanged:]]), doubts


def _classes(given: Labelled, model: Model) -> dict[Label, Label]:
    """For each label. A new one is of the kind that the model's are, so that they can be sorted."""
    meant, kind = matched(given.labels, model.classes), type(model.classes[0])
    for label in dict.fromkeys(given.labels):
        if label not in meant:
            try:
                meant[label] = kind(str(label))
            except ValueError:
                kind = bool
            if kind is bool:
                raise InputError(
                    f"The model's classes, such as {model.classes[0]}, aren't text, so {label} can't join "
                    "them. Give a label of that kind, or fit again with text as labels."
                )
    return meant


def _news(given: Examples, meant: dict[Label, Label], model: Model, notify: Notify) -> Examples:
    """Return the given examples under the model's labels, less the guesses about images that it has.

    An image that is given without a group keeps the one that it had. A table of predictions doesn't show
    what the user changed, and may be of an earlier model. So it never changes a label of the user's, and for
    a new image, a label that differs from the model's answer counts as corrected.
    """
    before, known = {own.fingerprint: own for own in model.kept.records}, model.kept.labels
    answers = model.head.scores(given.features).argmax(1).tolist()
    records, news, overruled = [], [], []
    for number, record in enumerate(given.records):
        label, origin, old = meant[record.label], record.origin, before.get(record.fingerprint)
        is_users = old.origin in USERS if old else record.fingerprint in known
        if origin in USERS or not is_users:
            news.append(number)
        elif origin is Origin.PREDICTED and known[record.fingerprint] != label:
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
    return replace(given, records=records).only(news)


def _limited(old: Pool | None, new: Pool | None, notify: Notify) -> Pool | None:
    if (both := pooled(old, new)) and len(both) > MAX_UNLABELLED:
        return pooled(both, without=set(both.fingerprints) - set(evenly_spread(both.fingerprints, notify)))
    return both or new
