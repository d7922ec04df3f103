"""A claim's measurement, and the rules that turn it into a verdict.

Its interval is over targets and seeds. One over episodes would be about ten times narrower, and would leave
out what another class split, another training or another dataset changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf

import numpy as np
import pandas as pd

from fsl_tui.core.statistics import Estimate, across_targets_and_seeds
from fsl_tui.study.results.run_table import FigureOf, RunTable

Range = tuple[float, float]
POSITIVE: Range = (0, inf)
MATCHING: Range = (-2, 2)  # points
_PAIRED_ON = ("target", "arch", "way", "shot", "seed")


@dataclass(frozen=True)
class Interval:
    """A figure with the bounds of its 95% interval. Too few targets give no bounds."""

    centre: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> "Interval":
        mean, width = estimate.mean, estimate.ci95
        return cls(mean) if width is None else cls(mean, mean - width, mean + width)


@dataclass(frozen=True, eq=False)
class Level:
    """One of the things that a claim compares, such as ID-PT: a value for each target, task and seed."""

    name: str
    values: "pd.Series[float]"
    paper: float | None = None  # the paper's figure for it

    @classmethod
    def of(
        cls, name: str, runs: RunTable, figure: FigureOf, paper: float | None = None, across: str = ""
    ) -> "Level":
        """Average a figure over sources. `across` is the field in which the compared levels differ."""
        fields = [field for field in _PAIRED_ON if field != across]
        return cls(name, runs.frame(figure, *fields).groupby(fields)["value"].mean(), paper)

    def minus(self, other: "Level") -> "Level":
        """Return the paired difference, on the targets, tasks and seeds that both have."""
        paper = None if self.paper is None or other.paper is None else self.paper - other.paper
        return Level(f"{self.name} − {other.name}", (self.values - other.values).dropna(), paper)

    @property
    def by_target(self) -> "pd.Series[float]":
        return self.values.groupby("target").mean()

    @property
    def by_seed(self) -> "pd.Series[float]":
        return self.values.groupby("seed").mean()

    @property
    def estimate(self) -> Estimate | None:
        if self.values.empty:
            return None
        return across_targets_and_seeds(np.array(self.by_target), np.array(self.by_seed))

    @property
    def interval(self) -> Interval | None:
        return Interval.of(estimate) if (estimate := self.estimate) else None


class ClaimVerdict(StrEnum):
    HOLDS = "holds"
    FAILS = "doesn't hold"
    OPEN = "can't tell"
    NOT_RUN = "not run"


@dataclass(frozen=True, eq=False)
class ClaimResult:
    """What the workspace's results say about one claim."""

    claim: str  # its number, such as 1a
    statement: str
    measure: str = ""
    paper: float | None = None
    value: Interval | None = None  # None if the workspace lacks the runs
    claimed: Range = POSITIVE  # where the claim puts the value
    covers: str = ""
    by_target: dict[str, float] = field(default_factory=dict)
    seed_sd: float | None = None
    levels: Sequence[Level] = ()  # the figures that it compares

    @classmethod
    def of(
        cls,
        claim: str,
        statement: str,
        measure: Level,
        covers: str,
        levels: Sequence[Level] = (),
        claimed: Range = POSITIVE,
    ) -> "ClaimResult":
        if (value := measure.interval) is None:
            return cls(claim, statement, measure.name, measure.paper)
        by_target = {str(target): mean for target, mean in measure.by_target.items()}
        seed_sd = float(measure.by_seed.std()) if len(measure.by_seed) > 1 else None
        return cls(
            claim, statement, measure.name, measure.paper, value, claimed, covers, by_target, seed_sd, levels
        )

    @property
    def verdict(self) -> ClaimVerdict:
        """The claim holds if the whole interval is inside the claimed range, and fails if it is outside."""
        if self.value is None:
            return ClaimVerdict.NOT_RUN
        low, high, (least, most) = self.value.low, self.value.high, self.claimed
        if low is None or high is None:
            return ClaimVerdict.OPEN
        if least < low and high < most:
            return ClaimVerdict.HOLDS
        return ClaimVerdict.FAILS if high < least or low > most else ClaimVerdict.OPEN

    @property
    def agreeing(self) -> int | None:
        """The number of targets whose figure is in the claimed range."""
        least, most = self.claimed
        return sum(least < value < most for value in self.by_target.values()) if self.by_target else None
