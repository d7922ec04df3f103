"""Which answers to be sure of. It is learnt from held-out examples, and from classes that are left out."""

import math
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.estimate import interval
from fsl_tui.core.classifier.validation import HeldOut, Strangers
from fsl_tui.core.errors import InputError

USUAL_PRECISION = 0.95
STRANGERS = 0.25  # the share of images that are expected to be of none of the classes
# Those of the tuning domains, and how many held-out images they are worth.
_USUAL_SPREAD, _SPREAD_PRIOR, _USUAL_SHIFT = 0.33, 5, 1.5
_MODEL_WORTH = 100  # with this many held-out images, their outcomes count as much as their chances
# Few held-out images flatter a threshold, so fewer errors are allowed until there are many more than this.
_CAUTION, _MOST_MARGIN = 30, 0.06
_UNKNOWN_WITHIN = (1.7, 3.0)  # of novelty, however well or badly strangers can be told apart


class Verdict(StrEnum):
    SURE = "sure"
    UNSURE = "unsure"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Promise:
    """What `sure` means at one precision, and what the held-out examples show of it."""

    precision: float
    least_chance: float
    sure: int
    right: int
    shown: float  # the lower end of the 95% interval of how often those were right

    @property
    def kept(self) -> bool:
        return self.shown >= self.precision


class Judge(BaseModel, frozen=True):
    """Novelty is counted in standard deviations from the mean of the held-out examples."""

    centre: float
    spread: float
    slope: float  # with `offset`, from novelty to the log odds of a stranger
    offset: float
    held: list[tuple[float, bool, float]] = []  # each example's chance, whether it was right, and its count
    strangers: list[float] = []  # their chances
    one_sided: bool = False  # the held-out examples are of one class, so they can't show mix-ups with it

    def novelty(self, raw: Tensor) -> Tensor:
        return (raw - self.centre) / self.spread

    def chances(self, novelty: Tensor, probabilities: Tensor) -> Tensor:
        """That the image is of one of the classes, and of the likeliest."""
        return probabilities.amax(1) * (-self.slope * novelty - self.offset).sigmoid()

    def verdicts(self, novelty: Tensor, probabilities: Tensor, promise: Promise) -> list[Verdict]:
        limit = min(max(-self.offset / self.slope, _UNKNOWN_WITHIN[0]), _UNKNOWN_WITHIN[1])
        sure = self.chances(novelty, probabilities) >= promise.least_chance
        return [
            Verdict.UNKNOWN if own > limit else Verdict.SURE if is_sure else Verdict.UNSURE
            for own, is_sure in zip(novelty.tolist(), sure.tolist(), strict=True)
        ]

    def promise(self, precision: float) -> Promise:
        """The lowest chance such that the answers above it are right often enough, strangers counted."""
        chances, right, counts = torch.tensor(self.held, dtype=torch.float64).T
        every = torch.cat([chances, torch.tensor(self.strangers, dtype=torch.float64)])
        weights = _mixture(counts, len(self.strangers))
        trust = counts.sum() / (counts.sum() + _MODEL_WORTH)
        expected = (1 - trust) * every + trust * F.pad(right, (0, len(self.strangers)))
        order = every.argsort(descending=True, stable=True)
        running = (weights * expected)[order].cumsum(0) / weights[order].cumsum(0)
        caution = _CAUTION / (float(counts.sum()) + 1.5 * _CAUTION)
        aim = precision + min(_MOST_MARGIN, caution * (1 - precision))
        least = float(every[order][running >= aim].min()) if running.max() >= aim else math.inf
        if precision == 0:
            least = 0.0
        elif self.one_sided:
            least = math.inf
        above = chances >= least
        images, correct = float(counts[above].sum()), float((counts * right)[above].sum())
        shown = interval(min(1.0, correct / images), images)[0] if images else 0.0
        return Promise(precision, least, int(above.sum()), int(right[above].sum()), shown)


def checked_precision(given: object) -> float:
    if given is None:
        return USUAL_PRECISION
    if not (isinstance(given, Real) and 0 <= float(given) < 1):
        raise InputError(f"--precision must be at least 0 and below 1, such as 0.95, not {given!r}.")
    return float(given)


def judged(held: HeldOut, strangers: Strangers | None, sharpness: float) -> Judge:
    """Without `strangers`, they are taken to be like the examples, but more novel by the usual amount."""
    counts = held.counts
    centre = float(counts @ held.novelty / counts.sum())
    squares = float(counts @ (held.novelty - centre).square()) + _SPREAD_PRIOR * _USUAL_SPREAD**2
    spread = math.sqrt(squares / (float(counts.sum()) - 1 + _SPREAD_PRIOR))
    strangers = strangers or Strangers(held.scores, held.novelty + _USUAL_SHIFT * spread)
    known, strange = ((own - centre) / spread for own in (held.novelty, strangers.novelty))
    slope, offset = _odds(known, counts, strange)
    judge = Judge(
        centre=centre, spread=spread, slope=slope, offset=offset, one_sided=len(held.labels.unique()) < 2
    )
    ours, theirs = (
        [round(chance, 5) for chance in judge.chances(novelty, (sharpness * scores).softmax(1)).tolist()]
        for novelty, scores in ((known, held.scores), (strange, strangers.scores))
    )
    right = (held.scores.argmax(1) == held.labels).tolist()
    outcomes = list(zip(ours, right, counts.tolist(), strict=True))
    return judge.model_copy(update={"held": outcomes, "strangers": theirs})


def _mixture(counts: Tensor, strangers: int) -> Tensor:
    """Weights for the held-out examples and then the strangers, which sum to 1."""
    return torch.cat(
        [(1 - STRANGERS) * counts / counts.sum(), torch.full([strangers], STRANGERS / strangers)]
    )


def _odds(known: Tensor, counts: Tensor, strange: Tensor) -> tuple[float, float]:
    """Logistic regression on a grid, under a wide prior around the usual slope."""
    slopes, offsets = torch.cartesian_prod(torch.linspace(0.2, 4, 20), torch.linspace(-9, 0, 46)).T
    logits = slopes[:, None] * torch.cat([known, strange]) + offsets[:, None]
    signs = torch.cat([torch.ones_like(known), -torch.ones_like(strange)])
    loss = counts.sum() / (1 - STRANGERS) * F.softplus(signs * logits) @ _mixture(counts, len(strange))
    best = (loss + (slopes - _USUAL_SHIFT).square() / 2).argmin()
    return float(slopes[best]), float(offsets[best])
