"""Name the images that are most worth labelling, and say why."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import torch
from torch import Tensor

from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.examples import choose_scale, report_left_out
from fsl_tui.classify.sketch_index import SketchIndex, check_pool
from fsl_tui.core.classifier.active_learning import Pick, Picker, Sketches, sketch_features
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.features import joined
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.scale import ScaleOptions
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.core.quantities import count
from fsl_tui.storage.workspace import Files

MAX_COUNT = 1000
SAMPLE = 6000  # a larger folder is judged by this many of its images
_CONFIDENT = 0.9  # from this probability on, the reason names no second class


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
    files: Files,
    items: Sequence[Item],
    wanted: int,
    by: MemberChoice | Model,
    pixels: ScaleOptions,
    feedback: Feedback,
) -> list[Suggestion]:
    """Return up to `wanted` suggestions, the most useful first.

    A model judges the images `by` its own members, and prefers those that it is unsure of.
    """
    check_count(wanted)
    check_pool(len(items))
    if isinstance(by, Model):
        model, ensemble, scale = by, by.require_ensemble(), by.scale.overridden(pixels)
    else:
        model, ensemble = None, build_ensemble(files, by, feedback)
        scale = choose_scale(items, pixels, feedback.notify)
    cache = FeatureCache(files.embeddings)
    index = SketchIndex(items, ensemble, scale, cache)
    _fill(index, items, feedback)

    feedback.progress("Choosing", 0, None)
    picker = picker_for(index.sketches, index.ready.nonzero()[:, 0], model)
    picks = picker.picks(wanted, SAMPLE)
    if len(picks) < wanted:
        or_examples = " or of the model's examples" if model else ""
        why = f" The rest are near copies of these{or_examples}." if len(picks) < len(picker.pool) else ""
        feedback.notify(f"Only {count(len(picks), 'image')} can be suggested.{why}")
    if model is None:
        return [suggest_typical(pick, len(picker.pool)) for pick in picks]

    # The guesses must be those of `predict`, so they come from whole features and not from sketches.
    images = load_each((items[pick.number] for pick in picks), scale)
    squares = (ensemble.prepare(image) for image in images if not isinstance(image, Exception))
    predictions = list(model.predict_features(ensemble.batches(squares, cache)))
    if len(predictions) < len(picks):
        raise InputError("Some images have changed meanwhile, and can't be read now. Run this again.")
    return [
        suggest_doubtful(pick, prediction.probabilities, model.classes)
        for pick, prediction in zip(picks, predictions, strict=True)
    ]


def _fill(index: SketchIndex, items: Sequence[Item], feedback: Feedback) -> None:
    for done in index.fill():
        feedback.progress("Looking at the images", done, len(items))
    unreadable = [f"{items[number].name} ({cause})" for number, cause in sorted(index.unreadable.items())]
    report_left_out(unreadable, feedback.notify)
    for note in index.doubts.notes():
        feedback.notify(note)
    if not index.ready.any():
        raise InputError("No image could be read.")


def picker_for(images: Sketches, pool: Tensor, model: Model | None) -> Picker:
    """Return a picker among the images numbered in `pool`. A model's examples count as labelled already."""
    if model is None:
        return Picker(images, pool, images.only(pool[:0]), None)
    examples = model.require_examples()
    known = Sketches(sketch_features(examples.features), examples.thumbnails)
    support = replace(examples.support(model.bursts), features=known.features, names=None, unlabelled=None)
    if examples.others:  # they have no thumbnails, and blank ones match nothing
        blanks = known.thumbnails.new_zeros(len(examples.others), *known.thumbnails.shape[1:])
        features = joined(known.features, sketch_features(examples.others.features))
        known = Sketches(features, torch.cat([known.thumbnails, blanks]))
    return Picker(images, pool, known, fit_head(support))


def suggest_typical(pick: Pick, pool_size: int) -> Suggestion:
    """Explain a pick that was made without a model."""
    images = max(1, round(pick.share * pool_size))
    reason = f"typical of about {images:,} images" if images > 1 else "one of a kind"
    return Suggestion(pick.number, None, None, reason)


def suggest_doubtful(pick: Pick, probabilities: Tensor, classes: Sequence[Label]) -> Suggestion:
    """Explain a pick by a model's probabilities for that image."""
    top = probabilities.topk(2)
    probability, (first, second) = float(top.values[0]), top.indices.tolist()
    if pick.strange:
        reason = "unlike the examples"
    elif probability < _CONFIDENT:
        reason = f"may be {classes[first]} or {classes[second]}"
    else:
        reason = "few examples are like it"
    return Suggestion(pick.number, classes[first], probability, reason)


def suggestion_rows(
    suggestions: Sequence[Suggestion], items: Sequence[Item], with_guesses: bool
) -> tuple[list[str], list[list[object]]]:
    """Return the columns and the rows that the command and the estimator show."""
    columns = ["path", "guess", "probability", "reason"] if with_guesses else ["path", "reason"]
    rows: list[list[object]] = []
    for suggestion in suggestions:
        guess = [suggestion.guess, round(suggestion.probability or 0, 4)] if with_guesses else []
        rows.append([items[suggestion.number].name, *guess, suggestion.reason])
    return columns, rows
