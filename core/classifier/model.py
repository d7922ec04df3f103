"""A fitted classifier.

Each image is stretched to a square. Each member of the model turns that into several sets of features:

- Classical features: colour histograms, edge directions, rings about the centre, and random filters at four
  scales. Some ignore flips and turns.
- A published network: its output and three layers, each averaged over the whole image, its middle and its
  very centre. One layer also keeps a 4 x 4 grid.
- An encoder of a source: its last two blocks.

Published networks start with 80% of the weight. With two or more images per class, the weight moves to the
sets that together explain the labels best, by a Gaussian process's marginal likelihood. One ridge regression
on the weighted features gives the scores. With `--quality best`, class names that are words give a first
guess, which the examples can overrule.

Flipped and cropped copies of each image for DINOv2 gained nothing in tuning, and neither did non-linear
kernels.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from PIL import Image
from torch import Tensor

from fsl_tui.core.classifier.estimate import Estimate, Suspect, estimated
from fsl_tui.core.classifier.examples import Examples, Label
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.head import SHIPPED, Head, Recipe, fit_head
from fsl_tui.core.classifier.novelty import Neighbourhood
from fsl_tui.core.classifier.validation import as_strangers, cross_validated
from fsl_tui.core.classifier.verdicts import Judge, Promise, Verdict, checked_precision, judged
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.scale import Scale

NEEDS_NEW_FIT = (
    "This model is of format 1, which kept nothing of its examples. It predicts as before, but verdicts, "
    "--explain, `suggest --model`, `model update` and `model export` need a new `fit` on the images."
)


class Embedder(Protocol):
    """An Ensemble, or the members of a model of format 1."""

    def prepare(self, image: Image.Image) -> Any: ...
    def batches(self, prepared: Iterable[Any], /) -> Iterator[Features]: ...


class Answer(NamedTuple):
    probabilities: Tensor  # (classes,)
    novelty: float
    verdict: Verdict
    distances: Tensor  # (examples,)


@dataclass(frozen=True)
class Model:
    classes: Sequence[Label]
    members: Embedder
    head: Head
    estimate: Estimate
    examples: Examples | None  # a model of format 1 kept none
    written_by: Mapping[str, str] = field(default_factory=dict)  # versions, if it was read from a file
    scale: Scale = field(default_factory=Scale)  # with which images must be read for it
    judge: Judge | None = None  # None if no example could be held out
    bursts: Tensor | None = None  # of the examples
    history: Sequence[str] = ()  # the version of the examples, after `fit` and after each update
    format: int | None = None  # of the file that it was read from

    @classmethod
    def fit(
        cls, members: Embedder, examples: Examples, recipe: Recipe = SHIPPED, scale: Scale | None = None
    ) -> tuple["Model", list[Suspect]]:
        """It needs no image, only what `members` have made of them."""
        support = examples.support()
        held, trusted = cross_validated(examples, support, recipe)
        estimate, suspects = estimated(held) if held else (Estimate(), [])
        bursts, seen = support.bursts.bincount(), set(held.labels.tolist() if held else ())
        facts = {
            "bursts": int((bursts > 1).sum()),
            "near_copies": int(bursts[bursts > 1].sum()),
            "groups": examples.groups,
            "unestimated": [number for number in range(len(examples.classes)) if number not in seen],
        }
        model = cls(
            examples.classes,
            members,
            fit_head(support, recipe),
            estimate.model_copy(update=facts),
            examples,
            scale=scale or Scale(),
            judge=judged(held, as_strangers(trusted, recipe), estimate.sharpness) if held else None,
            bursts=support.bursts,
            history=[examples.version],
        )
        return model, suspects

    @property
    def kept(self) -> Examples:
        """For what can't be done without the examples."""
        if self.examples is None:
            raise InputError(NEEDS_NEW_FIT)
        return self.examples

    @property
    def named(self) -> Examples:
        """The examples with their names, groups and thumbnails, for what can't be done without those."""
        if why := self.kept.why_unnamed:
            raise InputError(
                f"--explain and `model update` need the names of the model's examples, and {why}. Put the "
                "file that `fit` wrote there, or fit the model again. Other commands work without it."
            )
        return self.kept

    def probabilities(self, images: Iterable[Image.Image]) -> Iterator[Tensor]:
        """(classes,) for each image, a few images at a time."""
        for features in self.members.batches(map(self.members.prepare, images)):
            yield from self._softmax(self.head.scores(features))

    def promise(self, precision: float | None = None) -> Promise | None:
        """None if there is nothing to base one on. Then no answer is sure, unless `precision` is 0."""
        wanted = checked_precision(precision)
        return self.judge.promise(wanted) if self.judge else None

    def answers(self, images: Iterable[Image.Image], precision: float | None = None) -> Iterator[Answer]:
        """As `probabilities`, with a verdict on each."""
        return self.answers_to(self.members.batches(map(self.members.prepare, images)), precision)

    def answers_to(self, batches: Iterable[Features], precision: float | None = None) -> Iterator[Answer]:
        neighbourhood, promise = self._neighbourhood, self.promise(precision)
        for features in batches:
            probabilities = self._softmax(scores := self.head.scores(features))
            novelty, distances = neighbourhood.measure(features, scores)
            if self.judge and promise:
                novelty = self.judge.novelty(novelty)
                verdicts = self.judge.verdicts(novelty, probabilities, promise)
            else:
                verdicts = [Verdict.SURE if precision == 0 else Verdict.UNSURE] * len(scores)
            yield from map(Answer, probabilities, novelty.tolist(), verdicts, distances)

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.head, self.kept.support(self.bursts))

    def _softmax(self, scores: Tensor) -> Tensor:
        return (self.estimate.sharpness * scores).double().softmax(1)
