"""Means, paired differences and their 95% intervals.

Every array holds one accuracy (a fraction) a test episode, in episode order from episode 0. An
interval speaks of one dataset and split only; the spread between seeds speaks of the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

Accuracies = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` episodes, with the half-width of its 95% interval (none from one episode)."""

    mean: float
    ci95: float | None
    n: int
    seeds: int = 1
    seed_sd: float | None = None


def mean_interval(values: Accuracies) -> Estimate:
    """The mean with its Student's t interval."""
    from scipy.special import stdtrit  # a fifth of a second, which most commands needn't pay

    n = len(values)
    if n < 2:
        return Estimate(float(values.mean()), None, n)
    return Estimate(float(values.mean()), float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / n**0.5), n)


def paired_gain(run: Accuracies, baseline: Accuracies) -> Estimate:
    """`run` less `baseline` in percentage points, on every episode that both have."""
    n = min(len(run), len(baseline))
    return mean_interval(100 * (run[:n] - baseline[:n]))


def delta_acc(run: Accuracies, no_pt: Accuracies, untrained: Accuracies) -> Estimate:
    """Eq. 11: the gain over No-PT.

    No-PT is costly, so it has fewer episodes than a frozen run, too few to rank sources on. Untrained
    has them all and bridges the two: (run - Untrained) - (No-PT - Untrained). The two intervals add
    in quadrature, which errs on the wide side: on the episodes that they share, the terms' errors cancel.
    """
    if len(run) <= len(no_pt):
        return paired_gain(run, no_pt)
    gain, offset = paired_gain(run, untrained), paired_gain(no_pt, untrained)
    return Estimate(gain.mean - offset.mean, _in_quadrature([gain.ci95, offset.ci95]), gain.n)


def ida_gain(adapted: Accuracies, frozen: Accuracies) -> Estimate:
    """Eq. 12: what adapting adds to the same pre-trained weights."""
    return paired_gain(adapted, frozen)


def optimistic_bias(in_domain: Accuracies, out_of_domain: Sequence[Accuracies]) -> Estimate:
    """Eq. 6, against the mean of the given sources. No-PT cancels, so it takes no part."""
    return paired_gain(in_domain, np.mean(out_of_domain, axis=0))


def across_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of one estimate a seed, with the standard deviation between seeds (section 4.3)."""
    means = [estimate.mean for estimate in estimates]
    width = _in_quadrature([estimate.ci95 for estimate in estimates])
    return Estimate(
        mean=fmean(means),
        ci95=None if width is None else width / len(means),
        n=sum(estimate.n for estimate in estimates),
        seeds=len(means),
        seed_sd=stdev(means) if len(means) > 1 else None,
    )


def _in_quadrature(widths: Sequence[float | None]) -> float | None:
    known = [width for width in widths if width is not None]
    return math.hypot(*known) if len(known) == len(widths) else None
