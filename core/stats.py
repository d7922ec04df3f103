"""Means, paired differences and their 95% intervals.

Every array holds one accuracy (a fraction) a test episode, in episode order from episode 0. With one seed,
an interval covers the draw of episodes. With several, it also covers the training and the split. None covers
new images or new datasets.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

Accuracies = NDArray[np.float64]
# By degrees of freedom. With these, the dashboard's first screen needn't wait for scipy.
_T_OF_FEW_SEEDS: dict[float, float] = {
    1: 12.706204736174694,
    2: 4.302652729749462,
    3: 3.1824463052837078,
    4: 2.7764451051977934,
}


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` episodes, with the half-width of its 95% interval (none from one episode)."""

    mean: float
    ci95: float | None
    n: int
    seeds: int = 1
    seed_sd: float | None = None
    within_seeds: float | None = None  # with several seeds, the half-width that the episodes alone give

    @property
    def holds_zero(self) -> bool:
        """Without an interval, nothing rules zero out."""
        return self.ci95 is None or abs(self.mean) <= self.ci95

    @property
    def episode_ci95(self) -> float | None:
        """As if these were the only trainings and splits that there could be."""
        return self.ci95 if self.seeds == 1 else self.within_seeds

    @property
    def degrees(self) -> int:
        """Of freedom, in the interval."""
        return (self.seeds if self.seeds > 1 else self.n) - 1

    @property
    def p_value(self) -> float | None:
        """Two-sided, for a true mean of zero. It is under 0.05 just when the interval leaves zero out."""
        from scipy.special import stdtr

        if self.ci95 is None:
            return None
        if self.ci95 == 0:
            return float(self.mean == 0)
        return 2 * float(stdtr(self.degrees, -abs(self.mean) / self.ci95 * t_quantile(self.degrees)))


def t_quantile(degrees: float, level: float = 0.975) -> float:
    if level == 0.975 and degrees in _T_OF_FEW_SEEDS:
        return _T_OF_FEW_SEEDS[degrees]
    from scipy.special import stdtrit  # it loads in 0.3 s, and scipy.stats in 1.1 s

    return float(stdtrit(degrees, level))


def mean_interval(values: Accuracies) -> Estimate:
    """The mean with its Student's t interval."""
    n = len(values)
    if n < 2:
        return Estimate(float(values.mean()), None, n)
    return Estimate(float(values.mean()), t_quantile(n - 1) * float(values.std(ddof=1)) / n**0.5, n)


def paired_gain(run: Accuracies, baseline: Accuracies) -> Estimate:
    """`run` less `baseline` in percentage points, on every episode that both have."""
    n = min(len(run), len(baseline))
    return mean_interval(100 * (run[:n] - baseline[:n]))


def delta_acc(run: Accuracies, no_pt: Accuracies, untrained: Accuracies) -> Estimate:
    """Eq. 5 and 11: the gain over No-PT.

    No-PT is costly, so it has fewer episodes than a frozen run, too few to rank sources on. Untrained has
    them all and bridges the two: (run - Untrained) - (No-PT - Untrained). The two intervals add in
    quadrature, which errs on the wide side: on the episodes that they share, the terms' errors cancel.

    The second term is the No-PT offset. It usually makes most of the interval, but it is the same for all of
    a target's sources, so it has no effect on their order or on the bias. Four times as many
    `--adapt-episodes` about halve its interval. An adapted run is paired with No-PT directly, and so is a
    frozen run if No-PT has every test episode.

    No-PT is never borrowed from another setting, and no source's runs enter its estimate. So a cell doesn't
    change when other runs are queued. A built-in IDA recipe has its own No-PT. A user's recipe is measured
    against the paper's, since it may not train at all.
    """
    if len(run) <= len(no_pt):
        return paired_gain(run, no_pt)
    gain, offset = paired_gain(run, untrained), paired_gain(no_pt, untrained)
    return Estimate(gain.mean - offset.mean, _in_quadrature([gain.ci95, offset.ci95]), gain.n)


def ida_gain(adapted: Accuracies, frozen: Accuracies) -> Estimate:
    """Eq. 7 and 12: what adapting adds to the same pre-trained weights, paired on the adapted episodes."""
    return paired_gain(adapted, frozen)


def optimistic_bias(in_domain: Accuracies, out_of_domain: Sequence[Accuracies]) -> Estimate:
    """Eq. 6: ID-PT minus the mean of the given sources. No-PT cancels, so it takes no part."""
    return paired_gain(in_domain, np.mean(out_of_domain, axis=0))


def across_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of one estimate a seed (section 4.3), with Student's interval over the seeds' means.

    Each seed has its own episodes, so their noise is in that spread. But a few seeds can agree by luck, so
    the interval is never narrower than the episodes alone make it.
    """
    if len(estimates) == 1:
        return estimates[0]
    pooled, seeds = _of_separate_episodes(estimates), len(estimates)
    spread = float(np.std([estimate.mean for estimate in estimates], ddof=1))
    width = max(t_quantile(seeds - 1) * spread / seeds**0.5, pooled.ci95 or 0)
    return Estimate(pooled.mean, width, pooled.n, seeds, spread, pooled.ci95)


def across_targets(targets: Iterable[Mapping[int, Estimate]]) -> Estimate:
    """The mean of some targets, each of which has an estimate for each of its seeds.

    A seed's weights meet every target, and a lucky seed lifts them all. So the targets are averaged within a
    seed first. Where targets have different seeds, the groups' widths are added, which errs on the wide side.
    """
    groups: dict[frozenset[int], list[Mapping[int, Estimate]]] = {}
    for target in targets:
        groups.setdefault(frozenset(target), []).append(target)
    means = [
        across_seeds([_of_separate_episodes([target[seed] for target in own]) for seed in seeds])
        for seeds, own in groups.items()
    ]
    if len(means) == 1:
        return means[0]
    sizes, widths = list(map(len, groups.values())), [own.ci95 for own in means if own.ci95 is not None]
    return Estimate(
        mean=fmean([own.mean for own in means], sizes),
        ci95=fmean(widths, sizes) if len(widths) == len(means) else None,
        n=sum(own.n for own in means),
        seeds=min((own.seeds for own in means if own.seeds > 1), default=1),
    )


def across_targets_and_seeds(by_target: Accuracies, by_seed: Accuracies) -> Estimate:
    """Of one table's row and column means, with an interval that speaks of other targets too.

    The spread between targets misses what a seed does to all of them at once. So the two variances are added,
    with Satterthwaite's degrees of freedom (Clark 1973), which errs on the wide side.
    """
    found = mean_interval(by_target)
    if found.ci95 is None or len(by_seed) < 2 or not by_seed.var():
        return found
    parts = [(float(means.var(ddof=1)) / len(means), len(means) - 1) for means in (by_target, by_seed)]
    whole = sum(variance for variance, _ in parts)
    degrees = 1 / sum((variance / whole) ** 2 / own for variance, own in parts)
    return replace(found, ci95=max(found.ci95, t_quantile(degrees) * whole**0.5))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all is the level of one (Holm 1979)."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in corrected]


def difference_of_groups(ours: Accuracies, theirs: Accuracies) -> Estimate:
    """Of two unpaired samples' means, with Welch's interval."""
    from scipy.stats import ttest_ind

    mean, n = float(ours.mean() - theirs.mean()), len(ours) + len(theirs)
    if min(len(ours), len(theirs)) < 2:
        return Estimate(mean, None, n)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a sample that doesn't vary
        low, high = ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    return Estimate(mean, float(high - low) / 2, n)


def median_interval(groups: Sequence[Sequence[float]]) -> tuple[float, float | None, float | None]:
    """The median of all values, and the sign test's 95% bounds on the groups' own medians.

    Fewer than six groups give no bounds. A bootstrap would, but they miss one time in ten.
    """
    from scipy.stats import quantile_test

    middle = median(value for group in groups for value in group)
    low, high = quantile_test([median(group) for group in groups]).confidence_interval()
    return (
        (middle, None, None)
        if math.isnan(low)
        else (middle, min(middle, float(low)), max(middle, float(high)))
    )


def rank_correlation(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float, float]:
    """Spearman's ρ of four pairs or more, and its 95% bounds by Fisher's z (Fieller et al. 1957).

    scipy gives Spearman's ρ no interval, and the one it gives Pearson's is too narrow for ranks.
    """
    from scipy.stats import spearmanr

    n, rho = len(ours), float(spearmanr(ours, theirs).statistic)
    most = 1 - 6 / (n**3 - n)  # half a step short of one order: four pairs agree by chance once in 24
    centre, width = math.atanh(min(most, max(-most, rho))), 1.96 * math.sqrt(1.06 / (n - 3))
    return rho, min(rho, math.tanh(centre - width)), max(rho, math.tanh(centre + width))


def _of_separate_episodes(estimates: Sequence[Estimate]) -> Estimate:
    width = _in_quadrature([estimate.ci95 for estimate in estimates])
    mean, n = fmean(estimate.mean for estimate in estimates), sum(estimate.n for estimate in estimates)
    return Estimate(mean, None if width is None else width / len(estimates), n)


def _in_quadrature(widths: Sequence[float | None]) -> float | None:
    known = [width for width in widths if width is not None]
    return math.hypot(*known) if len(known) == len(widths) else None
