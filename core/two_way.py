"""Means and differences from a table of rows (such as a target's sources) by seeds.

Three seeds say little about one row's variance: Student's t is then 4.3. So the rows share it, in the two-way
model of randomised blocks: a value is its row's mean, plus what its seed does to all rows, plus a residual.

- Means are fitted by least squares, so rows that lack some seeds stay comparable. With none missing, they are
  the plain means.
- Some rows vary more than others. A row's residual variance starts as that of all rows, and moves to its own
  as it gains seeds (Smyth 2004).
- Likewise, the variance of a target's seeds borrows from the other targets' in the heatmap, but only as far
  as they are alike. Targets that differ widely borrow next to nothing.
- The seeds' and the residuals' variances are added, with Satterthwaite's degrees of freedom. His formula
  is too hopeful when a variance from few seeds is small by luck, so each counts 1 + 2 / its degrees times.
- Seeds can agree by luck. So an interval is never narrower than it would be if only the episodes differed.
- More seeds than any preset has may have been added until the intervals looked narrow. That makes a variance
  too small, by about one seed's share. So that share is added back.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.statistics import Estimate, satterthwaite, summed

Row = TypeVar("Row", bound=Hashable)
Values = NDArray[np.float64]
BySeed = Mapping[int, Estimate]

PLANNED_SEEDS = 5
PRIOR_DEGREES = 8  # the weight of all rows' variance in that of one
_ROUNDING = 1e-6  # points. Solving leaves less error than this
_NUDGE = 1e-9  # pulls the seeds' effects to zero, which settles what the values leave open


class Variance(NamedTuple):
    value: float
    degrees: float  # of freedom

    def moderated(self, prior: "Variance") -> "Variance":
        """Return it with the prior's evidence added. It never falls, or a noisy target would look calm."""
        degrees = self.degrees + prior.degrees
        blend = (self.degrees * self.value + prior.degrees * prior.value) / degrees
        return Variance(max(self.value, blend), degrees)


NO_PRIOR = Variance(0, 0)


def common_prior(variances: Iterable[Variance | None]) -> Variance:
    """Return what several variances say of each other, by Smyth's moments of their logarithms.

    The same seeds make all of them, so they aren't quite independent. The prior therefore gets at most half
    of the degrees of freedom that the others have.
    """
    from scipy.special import digamma, polygamma

    if len(known := [variance for variance in variances if variance and variance.value > _NUDGE]) < 3:
        return NO_PRIOR
    values, halves = np.transpose(known) / [[1], [2]]
    logs = np.log(values) - digamma(halves) + np.log(halves)
    excess = max(float(logs.var(ddof=1) - polygamma(1, halves).mean()), _NUDGE)
    alike = (1 + (1 + 2 * excess) ** 0.5) / excess  # it solves trigamma(degrees / 2) = excess, closely
    degrees = min(alike, PRIOR_DEGREES, float(halves.sum() - halves.max()))
    return Variance(float(np.exp(logs.mean() + digamma(alike / 2) - np.log(alike / 2))), degrees)


@dataclass(frozen=True, eq=False)
class TwoWay(Generic[Row]):
    """The fitted model. The arrays have an entry for each value of the table."""

    table: Mapping[Row, BySeed]
    seeds: list[int]
    _values: Values
    _design: Values  # (values, rows + seeds): 1 at the value's row and at its seed
    _solution: Values  # (rows + seeds, values): times the values, it gives each row's and each seed's effect
    _variances: Values  # of each row's residuals
    _row_degrees: Values  # of those variances
    _degrees: int  # of all residuals

    @classmethod
    def fit(cls, table: Mapping[Row, BySeed]) -> "TwoWay[Row]":
        """Fit the model to each row's estimate in each of its seeds. Every row needs one or more."""
        seeds, rows = sorted({seed for row in table.values() for seed in row}), len(table)
        places = [(n, rows + seeds.index(seed)) for n, row in enumerate(table.values()) for seed in row]
        values = np.array([estimate.mean for row in table.values() for estimate in row.values()])
        design = np.zeros((len(values), rows + len(seeds)))
        np.put_along_axis(design, np.array(places), 1, axis=1)
        nudge = np.diag([0] * rows + [_NUDGE] * len(seeds))
        solution = np.linalg.solve(design.T @ design + nudge, design.T).astype(float)
        squares = (values - design @ (solution @ values)) ** 2 @ design[:, :rows]
        free = (1 - (design * solution.T).sum(1)) @ design[:, :rows]  # each row's degrees of freedom
        degrees = round(free.sum())
        pooled = squares.sum() / degrees if degrees else 0
        variances = (PRIOR_DEGREES * pooled + squares) / (PRIOR_DEGREES + free)
        return cls(table, seeds, values, design, solution, variances, PRIOR_DEGREES + free, degrees)

    def seed_variance(self, figures: Mapping[Row, BySeed]) -> Variance | None:
        """Return the variance of what a seed does to all of these `figures`, which are as for `means`."""
        return self._seed_variance(self._baseline(figures))

    def means(
        self, figures: Mapping[Row, BySeed] | None = None, prior: Variance = NO_PRIOR
    ) -> dict[Row, Estimate]:
        """Return each row's mean, with an interval over seeds if it has several.

        `figures` are the table's values minus a baseline that all rows share in a seed, such as No-PT. They
        may lack seeds. The means are then those of the figures, and the other seeds only tell rows apart.
        `prior` is the `common_prior` of several targets' `seed_variance`.
        """
        figures = figures or self.table
        baseline = self._baseline(figures)
        means = {}
        for row, by_seed in figures.items():
            fitted, own = self._estimate({row: 1}, baseline, prior), list(by_seed.values())
            episodes = summed(own, 1 / len(own))
            if abs(fitted.mean - (plain := fmean(figure.mean for figure in own))) < _ROUNDING:
                fitted = replace(fitted, mean=plain)
            if len(own) == 1:
                means[row] = replace(episodes, mean=fitted.mean)
            else:
                means[row] = replace(
                    max(fitted, episodes, key=lambda estimate: estimate.ci95 or 0),
                    mean=fitted.mean,
                    n=episodes.n,
                    seeds=len(own),
                    seed_sd=float(np.std([figure.mean for figure in own], ddof=1)),
                    within_seeds=episodes.ci95,
                )
        return means

    def ranking(self, rows: Iterable[Row]) -> list[Row]:
        """Return these rows by their fitted means, the highest first."""
        fitted = dict(zip(self.table, (self._solution @ self._values).round(6), strict=False))
        return sorted(rows, key=lambda row: -fitted[row])

    def difference(self, row: Row, *others: Row) -> Estimate:
        """Return `row` minus the mean of `others`. It has no interval unless each of them has two seeds."""
        fitted = self._estimate({other: -1 / len(others) for other in others} | {row: 1}, {})
        fewest = min((self.table[name] for name in (row, *others)), key=len)
        fitted = replace(fitted, n=sum(estimate.n for estimate in fewest.values()), seeds=len(fewest))
        return fitted if len(fewest) > 1 else replace(fitted, ci95=None)

    def _baseline(self, figures: Mapping[Row, BySeed]) -> dict[int, float]:
        return {
            seed: self.table[row][seed].mean - figure.mean
            for row, by_seed in figures.items()
            for seed, figure in by_seed.items()
        }

    def _seed_variance(self, baseline: Mapping[int, float]) -> Variance | None:
        effects = dict(zip(self.seeds, self._solution[len(self.table) :] @ self._values, strict=True))
        levels = [effects[seed] - baseline.get(seed, 0) for seed in baseline or effects]
        return Variance(float(np.var(levels, ddof=1)), len(levels) - 1) if len(levels) > 1 else None

    def _estimate(
        self, factors: Mapping[Row, float], baseline: Mapping[int, float], prior: Variance = NO_PRIOR
    ) -> Estimate:
        """Return a weighted sum of rows, minus `baseline` and at the level of its seeds."""
        of_row, of_seed = np.hsplit(self._design, [len(self.table)])
        level = np.array([seed in baseline for seed in self.seeds]) / max(1, len(baseline))
        weights = np.hstack([[factors.get(row, 0) for row in self.table], level]) @ self._solution
        mean = float(weights @ self._values) - (fmean(baseline.values()) if baseline else 0)
        mean = mean if abs(mean) > _ROUNDING else 0.0

        # The weights are split into what they give each seed's mean, and differences within a seed.
        by_seed = weights @ of_seed
        within = (weights - of_seed @ (by_seed / of_seed.sum(0))) ** 2 @ of_row * self._variances
        terms = []
        if self._degrees:
            degrees = satterthwaite(within, self._row_degrees)
            terms.append((float(within.sum()), min(degrees, self._degrees)))
        if (share := float(by_seed @ by_seed)) > _NUDGE and (of_seeds := self._seed_variance(baseline)):
            value, degrees = of_seeds.moderated(prior)
            terms.append((share * value, degrees))
        if not terms:
            return Estimate(mean, None, 0)
        seeds = min(len(baseline or self.seeds), *(len(self.table[row]) for row in factors))
        allowance = (seeds - 1) / (seeds - 2) if seeds > PLANNED_SEEDS else 1
        variances, freedoms = np.transpose(terms)
        degrees = satterthwaite(variances * (1 + 2 / freedoms), freedoms)
        return Estimate.of_terms(mean, [(allowance * float(variances.sum()), degrees)])
