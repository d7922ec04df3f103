"""Means, paired differences, their 95% intervals, and the sample sizes that would narrow them.

An array of accuracies has one fraction for each test episode, in order from episode 0. With one seed, an
interval covers the draw of episodes. With several, it also covers the training and the class split. No
interval covers new images, and only `across_targets_and_seeds` covers new datasets.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median

import numpy as np
from numpy.typing import NDArray

Accuracies = NDArray[np.float64]
POWER = 0.8  # the chance that a recommended sample size detects the difference
# Student's t at 97.5%, by degrees of freedom. With these, the dashboard's first screen needn't load scipy.
_KNOWN_T = {1.0: 12.706204736174694, 2: 4.302652729749462, 3: 3.1824463052837078, 4: 2.7764451051977934}


@dataclass(frozen=True)
class Estimate:
    """A mean over `n` episodes, with the half-width of its 95% interval. One episode gives no interval."""

    mean: float
    ci95: float | None
    n: int
    seeds: int = 1
    seed_sd: float | None = None
    within_seeds: float | None = None  # with several seeds, the half-width that the episodes alone give

    @property
    def holds_zero(self) -> bool:
        """Whether zero is inside the interval. Without an interval, nothing rules zero out."""
        return self.ci95 is None or abs(self.mean) <= self.ci95

    @property
    def episode_ci95(self) -> float | None:
        """The half-width over episodes alone, which ignores chance in the training and the class split."""
        return self.ci95 if self.seeds == 1 else self.within_seeds

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value for a true mean of zero. It is under 0.05 unless `holds_zero`."""
        from scipy.special import stdtr

        if self.ci95 is None:
            return None
        if self.ci95 == 0:
            return float(self.mean == 0)
        degrees = (self.seeds if self.seeds > 1 else self.n) - 1
        return 2 * float(stdtr(degrees, -abs(self.mean) / self.ci95 * t_quantile(degrees)))


def t_quantile(degrees: float, level: float = 0.975) -> float:
    if level == 0.975 and degrees in _KNOWN_T:
        return _KNOWN_T[degrees]
    from scipy.special import stdtrit  # it loads in 0.3 s, and scipy.stats in 1.1 s

    return float(stdtrit(degrees, level))


def mean_interval(values: Accuracies) -> Estimate:
    """Return the mean with its Student's t interval."""
    n = len(values)
    if n < 2:
        return Estimate(float(values.mean()), None, n)
    return Estimate(float(values.mean()), t_quantile(n - 1) * float(values.std(ddof=1)) / n**0.5, n)


def paired_gain(run: Accuracies, baseline: Accuracies) -> Estimate:
    """Return `run` minus `baseline` in percentage points, on the episodes that both have."""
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
    return Estimate(gain.mean - offset.mean, in_quadrature([gain.ci95, offset.ci95]), gain.n)


def ida_gain(adapted: Accuracies, frozen: Accuracies) -> Estimate:
    """Eq. 7 and 12: what adapting adds to the same pre-trained weights, paired on the adapted episodes."""
    return paired_gain(adapted, frozen)


def optimistic_bias(in_domain: Accuracies, out_of_domain: Sequence[Accuracies]) -> Estimate:
    """Eq. 6: ID-PT minus the mean of the given sources. No-PT cancels out, so it isn't needed."""
    return paired_gain(in_domain, np.mean(out_of_domain, axis=0))


def in_quadrature(widths: Sequence[float | None]) -> float | None:
    """Return the half-width of a sum of independent terms, or None if a term has no interval."""
    known = [width for width in widths if width is not None]
    return math.hypot(*known) if len(known) == len(widths) else None


def across_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of one estimate per seed (section 4.3), with Student's interval over those means.

    Each seed has its own episodes, so their noise is part of that spread. But a few seeds can agree by luck,
    so the interval is never narrower than the episodes alone make it.
    """
    if len(estimates) == 1:
        return estimates[0]
    pooled, seeds = _independent_mean(estimates), len(estimates)
    spread = float(np.std([estimate.mean for estimate in estimates], ddof=1))
    width = max(t_quantile(seeds - 1) * spread / seeds**0.5, pooled.ci95 or 0)
    return Estimate(pooled.mean, width, pooled.n, seeds, spread, pooled.ci95)


def across_targets(targets: Iterable[Mapping[int, Estimate]]) -> Estimate:
    """Return the mean over these targets, each of which has an estimate for each of its seeds.

    One seed's weights are tested on every target, and a lucky seed lifts them all. So the targets are first
    averaged within a seed. Targets with different seeds form separate groups, whose widths are averaged.
    That errs on the wide side.
    """
    groups: dict[frozenset[int], list[Mapping[int, Estimate]]] = {}
    for target in targets:
        groups.setdefault(frozenset(target), []).append(target)
    means = [
        across_seeds([_independent_mean([target[seed] for target in group]) for seed in seeds])
        for seeds, group in groups.items()
    ]
    if len(means) == 1:
        return means[0]
    sizes = [len(group) for group in groups.values()]
    widths = [estimate.ci95 for estimate in means if estimate.ci95 is not None]
    return Estimate(
        mean=fmean([estimate.mean for estimate in means], sizes),
        ci95=fmean(widths, sizes) if len(widths) == len(means) else None,
        n=sum(estimate.n for estimate in means),
        seeds=min((estimate.seeds for estimate in means if estimate.seeds > 1), default=1),
    )


def _independent_mean(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of estimates that share no episode."""
    width = in_quadrature([estimate.ci95 for estimate in estimates])
    mean, n = fmean(estimate.mean for estimate in estimates), sum(estimate.n for estimate in estimates)
    return Estimate(mean, None if width is None else width / len(estimates), n)


def across_targets_and_seeds(by_target: Accuracies, by_seed: Accuracies) -> Estimate:
    """Return the mean of a targets x seeds table, with an interval that also covers other targets.

    The arguments are the table's row and column means. The spread between targets misses what a seed does to
    all of them at once. So the two variances are added, with Satterthwaite's degrees of freedom (Clark 1973).
    That errs on the wide side.
    """
    over_targets = mean_interval(by_target)
    if over_targets.ci95 is None or len(by_seed) < 2 or not by_seed.var():
        return over_targets
    parts = [(float(means.var(ddof=1)) / len(means), len(means) - 1) for means in (by_target, by_seed)]
    total = sum(variance for variance, _ in parts)
    degrees = 1 / sum((variance / total) ** 2 / part_degrees for variance, part_degrees in parts)
    return replace(over_targets, ci95=max(over_targets.ci95, t_quantile(degrees) * total**0.5))


def clopper_pearson(share: float, trials: float) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval for a share of successes. `trials` may be fractional."""
    from scipy.special import betaincinv

    right, wrong = share * trials, (1 - share) * trials
    return (
        float(betaincinv(right, wrong + 1, 0.025)) if right > 0 else 0.0,
        float(betaincinv(right + 1, wrong, 0.975)) if wrong > 0 else 1.0,
    )


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values, so that the level bounds the chance of any false finding among them (Holm 1979)."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in corrected]


def difference_of_groups(first: Accuracies, second: Accuracies) -> Estimate:
    """Return the difference between the means of two unpaired samples, with Welch's interval."""
    from scipy.stats import ttest_ind

    mean, n = float(first.mean() - second.mean()), len(first) + len(second)
    if min(len(first), len(second)) < 2:
        return Estimate(mean, None, n)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # if a sample doesn't vary
        low, high = ttest_ind(first, second, equal_var=False).confidence_interval()
    return Estimate(mean, float(high - low) / 2, n)


def median_interval(groups: Sequence[Sequence[float]]) -> tuple[float, float | None, float | None]:
    """Return the median of all values, and the sign test's 95% bounds on the groups' medians.

    Fewer than six groups give no bounds. A bootstrap would give some, but they miss one time in ten.
    """
    from scipy.stats import quantile_test

    middle = median(value for group in groups for value in group)
    low, high = quantile_test([median(group) for group in groups]).confidence_interval()
    if math.isnan(low):
        return middle, None, None
    return middle, min(middle, float(low)), max(middle, float(high))


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> tuple[float, float, float]:
    """Return Spearman's ρ of four pairs or more, and its 95% bounds by Fisher's z (Fieller et al. 1957).

    scipy has no interval for Spearman's ρ, and its interval for Pearson's r is too narrow for ranks.
    """
    from scipy.stats import spearmanr

    n, rho = len(first), float(spearmanr(first, second).statistic)
    # ρ = 1 would give an interval of no width, though four pairs agree by chance once in 24. So ρ is limited
    # to halfway between 1 and its next possible value.
    limit = 1 - 6 / (n**3 - n)
    centre, width = math.atanh(min(limit, max(-limit, rho))), 1.96 * math.sqrt(1.06 / (n - 3))
    return rho, min(rho, math.tanh(centre - width)), max(rho, math.tanh(centre + width))


def seeds_needed(difference: Estimate, level: float, most: int) -> int | None:
    """Return the total number of seeds with which a two-sided test at `level` would detect `difference`.

    Return None if it has only one seed, or if `most` seeds would be too few.
    """
    if difference.seed_sd is None:
        return None
    spread = math.sqrt(max(difference.seed_sd**2, _episode_variance(difference)))
    for seeds in range(difference.seeds + 1, most + 1):
        if _detectable_errors(seeds - 1, level) * spread < abs(difference.mean) * seeds**0.5:
            return seeds
    return None


def episodes_factor(difference: Estimate, level: float) -> float | None:
    """Return how many times as many episodes a two-sided test at `level` needs to detect `difference`.

    Return None if the seeds disagree so much that no number of episodes is enough.
    """
    within = _episode_variance(difference)
    between = max(0, (difference.seed_sd or 0) ** 2 - within)
    degrees = difference.seeds - 1 or math.inf
    allowed = difference.seeds * (difference.mean / _detectable_errors(degrees, level)) ** 2 - between
    return within / allowed if allowed > 0 and within else None


def _episode_variance(difference: Estimate) -> float:
    """Return the variance that the draw of episodes gives to one seed's mean."""
    width = difference.episode_ci95
    if not width:
        return 0
    return difference.seeds * (width / t_quantile(difference.n // difference.seeds - 1)) ** 2


def _detectable_errors(degrees: float, level: float) -> float:
    """Return how many standard errors a true difference needs, to be detected with the chance `POWER`."""
    return t_quantile(degrees, 1 - level / 2) + t_quantile(degrees, POWER)
