"""Decide whether an answer is sure, unsure or unknown. The rule is learnt from held-out examples and classes.

A *stranger* is an image of none of the classes. An answer's *chance* is the probability that the image is no
stranger and that the likeliest class is right. Answers above some chance are sure.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.estimate import HeldOut, fold_count, scores_and_novelty
from fsl_tui.core.classifier.head import SupportSet
from fsl_tui.core.errors import InputError
from fsl_tui.core.statistics import clopper_pearson

USUAL_PRECISION = 0.95
_STRANGER_SHARE = 0.25  # of the images that the model is expected to see
# The spread of novelty on the tuning domains, and how many held-out images that figure is worth.
_USUAL_SPREAD, _SPREAD_PRIOR = 0.33, 5
_USUAL_SHIFT = 1.5  # how much more novel strangers were there, in spreads
_CHANCES_WORTH = 100  # with this many held-out images, their outcomes count as much as their chances
# Few held-out images flatter a threshold, so fewer errors are allowed until there are many more than this.
_CAUTION, _MOST_MARGIN = 30, 0.06
_UNKNOWN_FROM = (1.7, 3.0)  # the bounds on the novelty above which an image is unknown


class Verdict(StrEnum):
    SURE = "sure"
    UNSURE = "unsure"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class SureThreshold:
    """The chance from which answers are sure, and how the held-out examples fare under it."""

    least_chance: float
    sure: int  # held-out examples
    right: int  # of those
    proven: float  # the lower end of the 95% interval of their precision


class VerdictRule(BaseModel, frozen=True):
    """Novelty is counted in standard deviations from the mean of the held-out examples."""

    centre: float
    spread: float
    slope: float  # with `offset`, from novelty to the log odds of a stranger
    offset: float
    held: list[tuple[float, bool, float]] = []  # each example's chance, whether it was right, and its count
    strangers: list[float] = []  # their chances
    one_sided: bool = False  # the held-out examples are of one class, so they can't show mix-ups with it

    def novelty(self, raw: Tensor) -> Tensor:
        """Standardise the novelty that NoveltyScorer gives."""
        return (raw - self.centre) / self.spread

    def chances(self, novelty: Tensor, probabilities: Tensor) -> Tensor:
        return probabilities.amax(1) * (-self.slope * novelty - self.offset).sigmoid()

    def verdicts(self, novelty: Tensor, probabilities: Tensor, threshold: SureThreshold) -> list[Verdict]:
        limit = min(max(-self.offset / self.slope, _UNKNOWN_FROM[0]), _UNKNOWN_FROM[1])
        sure = self.chances(novelty, probabilities) >= threshold.least_chance
        return [
            Verdict.UNKNOWN if value > limit else Verdict.SURE if is_sure else Verdict.UNSURE
            for value, is_sure in zip(novelty.tolist(), sure.tolist(), strict=True)
        ]

    def threshold(self, precision: float) -> SureThreshold:
        """Find the lowest chance above which answers are right often enough. Strangers count as wrong."""
        chances, right, counts = torch.tensor(self.held, dtype=torch.float64).T
        if precision == 0:
            least = 0.0
        else:
            least = math.inf if self.one_sided else self._least_chance(precision, chances, right, counts)
        sure = chances >= least
        images, correct = float(counts[sure].sum()), float((counts * right)[sure].sum())
        proven = clopper_pearson(min(1.0, correct / images), images)[0] if images else 0.0
        return SureThreshold(least, int(sure.sum()), int(right[sure].sum()), proven)

    def _least_chance(self, precision: float, chances: Tensor, right: Tensor, counts: Tensor) -> float:
        all_chances = torch.cat([chances, torch.tensor(self.strangers, dtype=torch.float64)])
        weights = _mixture_weights(counts, len(self.strangers))
        trust = counts.sum() / (counts.sum() + _CHANCES_WORTH)
        expected = (1 - trust) * all_chances + trust * F.pad(right, (0, len(self.strangers)))
        order = all_chances.argsort(descending=True, stable=True)
        running = (weights * expected)[order].cumsum(0) / weights[order].cumsum(0)
        caution = _CAUTION / (float(counts.sum()) + 1.5 * _CAUTION)
        aim = precision + min(_MOST_MARGIN, caution * (1 - precision))
        return float(all_chances[order][running >= aim].min()) if running.max() >= aim else math.inf


def checked_precision(given: object) -> float:
    """Return the precision that the user gave, or the default for None."""
    if given is None:
        return USUAL_PRECISION
    if not (isinstance(given, Real) and 0 <= float(given) < 1):
        raise InputError(f"--precision must be at least 0 and below 1, such as 0.95, not {given!r}.")
    return float(given)


def fit_verdict_rule(held: HeldOut, support: SupportSet, sharpness: float) -> VerdictRule:
    """Fit the rule. Two classes give no strangers, so the examples stand in, made more novel."""
    counts = held.counts
    centre = float(counts @ held.novelty / counts.sum())
    squares = float(counts @ (held.novelty - centre).square()) + _SPREAD_PRIOR * _USUAL_SPREAD**2
    spread = math.sqrt(squares / (float(counts.sum()) - 1 + _SPREAD_PRIOR))
    if support.labels.max() > 1:
        stranger_scores, stranger_novelty = _hold_out_classes(support)
    else:
        stranger_scores, stranger_novelty = held.scores, held.novelty + _USUAL_SHIFT * spread
    known, strange = (held.novelty - centre) / spread, (stranger_novelty - centre) / spread
    slope, offset = _fit_stranger_odds(known, counts, strange)
    one_sided = len(held.labels.unique()) < 2
    rule = VerdictRule(centre=centre, spread=spread, slope=slope, offset=offset, one_sided=one_sided)

    def chances(novelty: Tensor, scores: Tensor) -> list[float]:
        probabilities = (sharpness * scores).softmax(1)
        return [round(chance, 5) for chance in rule.chances(novelty, probabilities).tolist()]

    right = (held.scores.argmax(1) == held.labels).tolist()
    outcomes = list(zip(chances(known, held.scores), right, counts.tolist(), strict=True))
    return rule.model_copy(update={"held": outcomes, "strangers": chances(strange, stranger_scores)})


def _hold_out_classes(support: SupportSet) -> tuple[Tensor, Tensor]:
    """Return the examples' scores and novelty as strangers: under heads that lack their class."""
    classes = int(support.labels.max()) + 1
    rounds = min(classes, fold_count(len(support.labels)))
    all_scores, all_novelty = [], []
    for left_out in (torch.arange(first, classes, rounds) for first in range(rounds)):
        queries = support.only(torch.isin(support.labels, left_out)).features
        scores, novelty = scores_and_novelty(support.without(left_out), queries)
        all_scores.append(F.pad(scores, (0, len(left_out)), value=-torch.inf))
        all_novelty.append(novelty)
    return torch.cat(all_scores), torch.cat(all_novelty)


def _mixture_weights(counts: Tensor, strangers: int) -> Tensor:
    """Return weights for the held-out examples and then the strangers, which sum to 1."""
    known = (1 - _STRANGER_SHARE) * counts / counts.sum()
    return torch.cat([known, torch.full([strangers], _STRANGER_SHARE / strangers)])


def _fit_stranger_odds(known: Tensor, counts: Tensor, strange: Tensor) -> tuple[float, float]:
    """Return the slope and offset of a logistic regression, found on a grid under a wide prior."""
    slopes, offsets = torch.cartesian_prod(torch.linspace(0.2, 4, 20), torch.linspace(-9, 0, 46)).T
    logits = slopes[:, None] * torch.cat([known, strange]) + offsets[:, None]
    signs = torch.cat([torch.ones_like(known), -torch.ones_like(strange)])
    weights = _mixture_weights(counts, len(strange))
    loss = counts.sum() / (1 - _STRANGER_SHARE) * F.softplus(signs * logits) @ weights
    best = (loss + (slopes - _USUAL_SHIFT).square() / 2).argmin()
    return float(slopes[best]), float(offsets[best])
