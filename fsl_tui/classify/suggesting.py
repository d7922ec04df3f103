"""Name the images that are most worth labelling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import torch

from fsl_tui.classify.choice import Choice
from fsl_tui.classify.choosing import Chosen
from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import name_left_out, scale_of
from fsl_tui.classify.sketchbook import Sketchbook, check_pool
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.features import joined
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.picking import Pick, Picker, Seen
from fsl_tui.core.classifier.sketches import sketched
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.scale import PixelWishes
from fsl_tui.core.quantities import count
from fsl_tui.study.lab import Lab

MAX_COUNT = 1000
SAMPLE = 6000


@dataclass(frozen=True)
class Suggestion:
    number: int  # of the item
    guess: Label | None
    probability: float | None
    reason: str


def check_count(wanted: object) -> None:
    if not (isinstance(wanted, Integral) and 1 <= int(wanted) <= MAX_COUNT):
        raise InputError(f"--count must be from 1 to {MAX_COUNT:,}, not {wanted!r}.")


def suggest(
    lab: Lab, items: Sequence[Item], wanted: int, by: Choice | Model, pixels: PixelWishes, feedback: Feedback
) -> list[Suggestion]:
    """`by` a model's members and what it knows, or else by those of a choice."""
    check_count(wanted)
    check_pool(len(items))
    embeddings = Embeddings(lab.files.embeddings)
    if isinstance(by, Model):
        assert by.kept and isinstance(by.members, Ensemble)
        ensemble, scale = by.members, by.scale.overridden(pixels)
    else:
        ensemble, scale = Chosen(lab, by, feedback).ensemble, scale_of(items, pixels, feedback.notify)
    book = Sketchbook(items, ensemble, scale, embeddings)
    for done in book.fill():
        feedback.progress("Looking at the images", done, len(items))
    name_left_out([f"{items[n].name} ({why})" for n, why in sorted(book.unreadable.items())], feedback.notify)
    for note in book.doubts.notes():
        feedback.notify(note)
    if not book.ready.any():
        raise InputError("No image could be read.")

    feedback.progress("Choosing", 0, None)
    picker = picker_for(book.seen, book.ready.nonzero()[:, 0], by if isinstance(by, Model) else None)
    picks = picker.picks(wanted, SAMPLE)
    if len(picks) < wanted:
        known = " or of the model's examples" * isinstance(by, Model)
        rest = f" The rest are near copies of these{known}." * (len(picks) < len(picker.pool))
        feedback.notify(f"Only {count(len(picks), 'image')} can be suggested.{rest}")
    if not isinstance(by, Model):
        return [typical(pick, len(picker.pool)) for pick in picks]
    # The guesses are the model's own, and not those of its sketch.
    images = load_each((items[pick.number] for pick in picks), scale)
    squares = (ensemble.prepare(image) for image in images if not isinstance(image, Exception))
    answers = list(by.answers_to(embeddings.batches(ensemble, squares)))
    if len(answers) < len(picks):
        raise InputError("Some images have changed meanwhile, and can't be read now. Run this again.")
    return [
        doubtful(pick, answer.probabilities, by.classes) for pick, answer in zip(picks, answers, strict=True)
    ]


def as_rows(
    found: Sequence[Suggestion], items: Sequence[Item], guesses: bool
) -> tuple[list[str], list[list[object]]]:
    """The columns, and the rows."""
    columns = ["path", *["guess", "probability"] * guesses, "reason"]
    return columns, [
        [items[own.number].name, *[own.guess, round(own.probability or 0, 4)] * guesses, own.reason]
        for own in found
    ]


def picker_for(images: Seen, pool: torch.Tensor, model: Model | None) -> Picker:
    """`images` are sketches."""
    if model is None:
        return Picker(images, pool, images.only(pool[:0]), None)
    examples = model.kept
    known = Seen(sketched(examples.features), examples.thumbnails)
    support = replace(examples.support(model.bursts), features=known.features, names=None, unlabelled=None)
    if examples.others:  # they have no thumbnails, and blank ones match nothing
        others = sketched(examples.others.features)
        blanks = known.thumbnails.new_zeros(len(examples.others), *known.thumbnails.shape[1:])
        known = Seen(joined(known.features, others), torch.cat([known.thumbnails, blanks]))
    return Picker(images, pool, known, fit_head(support))


def typical(pick: Pick, pool: int) -> Suggestion:
    images = max(1, round(pick.share * pool))
    return Suggestion(
        pick.number, None, None, f"typical of about {images:,} images" if images > 1 else "one of a kind"
    )


def doubtful(pick: Pick, probabilities: torch.Tensor, classes: Sequence[Label]) -> Suggestion:
    (top, _), (first, second) = (own.tolist() for own in probabilities.topk(2))
    if pick.strange:
        reason = "unlike the examples"
    else:
        reason = f"may be {classes[first]} or {classes[second]}" if top < 0.9 else "few examples are like it"
    return Suggestion(pick.number, classes[first], top, reason)
