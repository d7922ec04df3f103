"""Figures whose intervals are over targets and seeds, as the paper's claims are tested.

An interval over episodes would be some ten times narrower, and would leave out what another split, another
training run or another dataset changes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fsl_tui.core.stats import Estimate, across_targets_and_seeds

PLACE = ["target", "arch", "way", "shot", "seed"]


@dataclass(frozen=True)
class Value:
    """With the bounds of its 95% interval, where there are enough targets for one."""

    centre: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> "Value":
        mean, width = estimate.mean, estimate.ci95
        return cls(mean) if width is None else cls(mean, mean - width, mean + width)


@dataclass(frozen=True, eq=False)
class Level:
    """A figure in points for each target, seed and task, so that a task counts once whatever its sources."""

    name: str
    values: "pd.Series[float]"
    paper: float | None = None

    @classmethod
    def of(
        cls, name: str, runs: pd.DataFrame, column: str, paper: float | None = None, across: str = ""
    ) -> "Level":
        """`across` is the field in which it differs from the levels that it will meet."""
        return cls(name, runs.groupby([field for field in PLACE if field != across])[column].mean(), paper)

    def less(self, other: "Level") -> "Level":
        """Paired, on the targets, seeds and tasks that both have."""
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
    def value(self) -> Value | None:
        return Value.of(estimate) if (estimate := self.estimate) else None

    @property
    def seed_sd(self) -> float | None:
        return float(self.by_seed.std()) if len(self.by_seed) > 1 else None
