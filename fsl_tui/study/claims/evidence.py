"""Choose the runs that a claim is tested on, measure it, and turn the measurement into a verdict.

A claim uses its largest complete grid, at whichever one budget has it. Its interval is over targets and
seeds. One over episodes would be about ten times narrower, and would leave out what another class split,
another training or another dataset changes.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np
import pandas as pd

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.statistics import Estimate, across_targets_and_seeds
from fsl_tui.storage.db.reading import Machine
from fsl_tui.study.display.phrases import budget_words
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.budgets import FROZEN, BudgetRuns, Scheme, by_budget, with_baselines
from fsl_tui.study.results.complete_grids import CompleteGrid, select
from fsl_tui.study.results.labels import machines_of
from fsl_tui.study.results.run_table import FigureOf, RunTable
from fsl_tui.study.results.typed_names import find_learners, first_few

Range = tuple[float, float]
POSITIVE: Range = (0, inf)
MATCHING: Range = (-2, 2)  # points
_PAIRED_ON = ("target", "arch", "way", "shot", "seed")
_NO_VALUES = pd.Series(index=pd.MultiIndex.from_tuples([], names=["target", "seed"]), dtype=float)


class Evidence:
    """The runs of the learners that the claims are tested on, and a record of those that they have used."""

    def __init__(
        self,
        lab: Lab,
        setting_id: int | None = None,
        arch: str | None = None,
        head: str | None = None,
        backbone: str | None = None,
    ) -> None:
        """With `setting_id`, only the runs at its budget are used. The other options narrow the learners."""
        self.lab, self.setting_id = lab, setting_id
        self.all_runs = [run for run in lab.reader.runs() if run.key.regime is not Regime.SELF_PT]
        if self.all_runs and not any(run.key.source for run in self.all_runs):
            raise InputError("The claims need runs from other datasets. Enqueue a study with --all-sources.")
        budgets, _ = by_budget(self.all_runs, lab.reader.accuracies, setting_id)
        cells = Counter[LearnerName]()
        for budget in budgets:
            cells.update(budget.finished_cells)
        self.learners = _choose(find_learners(cells, arch, head, backbone), cells)
        self.other_learners = sorted(cells.keys() - self.learners)
        self._runs = [run for run in self.all_runs if run.key.learner in self.learners]
        self.budgets, _ = by_budget(self._runs, lab.reader.accuracies, setting_id)
        self.run_ids: set[int] = set()  # of the runs that `select` has returned, except for a single target
        self.machines: set[Machine] = set()  # of all runs that were used, and of their baselines

    @property
    def learner(self) -> LearnerName:
        """The only learner, unless they are the paper's networks."""
        return self.learners[0]

    def select(
        self,
        schemes: Callable[[BudgetRuns], Sequence[Scheme]] = lambda _: [FROZEN],
        in_domain: bool = False,
        across: Sequence[str] = (),
        target: str | None = None,
    ) -> CompleteGrid:
        """Return the grid with the most values of `across`, then the most runs, then the larger budget."""

        def size(grid: CompleteGrid) -> tuple[float, ...]:
            compared = (len(grid.ood.values(name)) for name in across)
            return *compared, len(grid.runs), *grid.budget.setting.budget

        budgets = self.budgets
        if target:
            budgets, _ = by_budget(self._runs, self.lab.reader.accuracies, self.setting_id, [target])
        grid = max((select(budget, schemes(budget), in_domain, across) for budget in budgets), key=size)
        if not target:
            self.run_ids.update(run.run.id for run in grid.runs)
        self.note_machines(grid)
        return grid

    def note_machines(self, grid: CompleteGrid) -> None:
        self.machines |= machines_of(with_baselines(grid.runs))


def _choose(matching: set[LearnerName], cells: Counter[LearnerName]) -> list[LearnerName]:
    """Return the paper's networks, or else the one learner with the most finished cells.

    A learner that has no results yet is chosen only if none has any. An untuned one wins a tie.
    """
    if not matching:
        names = first_few([str(learner) for learner in cells])
        raise InputError(f"No pre-trained run matches these options. There are runs of {names}.")
    candidates = sorted(learner for learner in matching if cells[learner]) or sorted(matching)
    if any(learner.is_papers for learner in candidates):
        return sorted(learner for learner in matching if learner.is_papers)
    return [max(candidates, key=lambda learner: (cells[learner], not learner.tuning))]


def covers(grid: CompleteGrid) -> str:
    """Describe a grid's OOD-PT runs in one line."""
    runs = grid.ood
    archs, ways, shots = ("/".join(map(str, sorted(runs.values(name)))) for name in ("arch", "way", "shot"))
    sizes = ", ".join(count(len(runs.values(noun)), noun) for noun in ("target", "source", "seed"))
    return f"{sizes}; {archs} {ways}-way {shots}-shot; {budget_words(grid.budget.setting)}"


class Interval(NamedTuple):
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

    name: str = ""
    values: "pd.Series[float]" = field(default_factory=_NO_VALUES.copy)
    paper: float | None = None  # the paper's figure for it

    @classmethod
    def of(
        cls, name: str, runs: RunTable, figure: FigureOf, paper: float | None = None, across: str = ""
    ) -> "Level":
        """Average a figure over sources. `across` is the field in which the compared levels differ."""
        fields = [name for name in _PAIRED_ON if name != across]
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


@dataclass(eq=False)
class ClaimResult:
    """What the workspace's results say about one claim."""

    claim: str  # its number, such as 1a
    statement: str
    measure: Level = field(default_factory=Level)
    covers: str = ""
    levels: Sequence[Level] = ()  # the figures that it compares
    claimed: Range = POSITIVE  # where the claim puts the value
    value: Interval | None = None  # by default, the measure's. It stays None if the workspace lacks the runs

    def __post_init__(self) -> None:
        self.value = self.value or self.measure.interval
        if self.value is None:
            self.covers, self.levels = "", ()

    @property
    def verdict(self) -> str:
        """The claim holds if the whole interval is inside the claimed range, and fails if it is outside."""
        if self.value is None:
            return "not run"
        (_, low, high), (least, most) = self.value, self.claimed
        if low is None or high is None:
            return "can't tell"
        if least < low and high < most:
            return "holds"
        return "doesn't hold" if high < least or low > most else "can't tell"
