"""A source x target heatmap as numbers, for the terminal, the dashboard and reports to draw."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import chain
from statistics import fmean

import numpy as np

from fsl_tui.core import stats
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.runs import DataName
from fsl_tui.core.stats import Accuracies, Estimate
from fsl_tui.storage.reading import Grid, Machine, RunState
from fsl_tui.storage.tables import PENDING, State
from fsl_tui.study.results import mixing, sources
from fsl_tui.study.results.means import grouped, over_seeds, percent
from fsl_tui.study.results.published import Reference, accuracy_beside, references
from fsl_tui.study.results.regimes import as_accuracy, no_pt_accuracy


class Figure(StrEnum):
    DELTA = "delta"
    UNTRAINED = "untrained"
    ACCURACY = "accuracy"
    IDA = "ida"

    @property
    def caption(self) -> str:
        return {
            Figure.DELTA: "ΔAcc over No-PT, in points",
            Figure.UNTRAINED: "Gain over Untrained, in points",
            Figure.ACCURACY: "Accuracy, in percent",
            Figure.IDA: "Gain from IDA, in points",
        }[self]

    def of(self, item: RunState) -> Estimate | None:
        """None until the run and its baseline are finished."""
        score, gains = item.score, item.comparison
        if score is None:
            return None
        if self is Figure.ACCURACY:
            return percent(score)
        if gains is None:
            return None
        mean, ci95, n = {
            Figure.DELTA: (gains.delta_acc, gains.delta_acc_ci95, gains.n_paired),
            Figure.UNTRAINED: (gains.delta_acc_untrained, gains.delta_acc_untrained_ci95, gains.n_untrained),
            Figure.IDA: (gains.ida_gain, gains.ida_gain_ci95, score.n_episodes),
        }[self]
        return None if mean is None or n is None else Estimate(mean, ci95, n)


@dataclass(frozen=True)
class Cell:
    """`value` covers the seeds that are finished, and `state` tells of the rest."""

    state: State
    value: Estimate | None
    reason: str | None
    in_domain: bool
    runs: tuple[RunState, ...]  # one a seed
    accuracy: float | None  # percent, over the seeds of `value`


@dataclass(frozen=True, eq=False)
class Column:
    """`offset`, `bias` and `tied` are worked out on first use: they import scipy, which is slow."""

    untrained: Estimate | None  # percent
    no_pt: Estimate | None  # percent, beside this column's runs
    best_source: str | None
    seeds: int  # the most that any cell was asked for
    baselines: tuple[RunState, ...]
    no_pt_and_untrained: list[tuple[Accuracies, Accuracies]]  # a pair a seed
    in_and_out_of_domain: list[tuple[Accuracies, Accuracies]]
    ranked: dict[str, dict[int, Accuracies]]  # the single other sources' episodes by seed, the best first
    floor: float | None  # Untrained in percent, on the episodes of this column's runs
    published: dict[str, Reference]

    @cached_property
    def offset(self) -> Estimate | None:
        """No-PT's gain over Untrained."""
        return over_seeds(stats.paired_gain(*pair) for pair in self.no_pt_and_untrained)

    @cached_property
    def bias(self) -> Estimate | None:
        """ID-PT less the mean of the finished OOD-PT sources, pools apart."""
        return over_seeds(stats.optimistic_bias(own, [others]) for own, others in self.in_and_out_of_domain)

    @cached_property
    def tied(self) -> frozenset[str]:
        """The other sources that can't be told from the best."""
        if self.best_source is None:
            return frozenset()
        best = self.ranked[self.best_source]
        close = (name for name, own in self.ranked.items() if not sources.are_told_apart(best, own))
        return frozenset(close) - {self.best_source}


@dataclass(frozen=True)
class Mean:
    value: float
    complete: bool  # whether every feasible cell is in it, with all its seeds


@dataclass(frozen=True)
class Heatmap:
    grid: Grid
    figure: Figure
    sources: list[str]
    targets: list[str]
    cells: dict[tuple[str, str], Cell]  # by (source, target); absent where nothing was queued
    columns: dict[str, Column]
    data: dict[str, DataName]  # for each of `sources` and `targets`
    transductive: bool

    @cached_property
    def generated(self) -> frozenset[str]:
        return frozenset(name for name, data in self.data.items() if data.generated)

    @cached_property
    def published(self) -> list[str]:
        """The published networks that any column has."""
        return list(dict.fromkeys(name for column in self.columns.values() for name in column.published))

    @cached_property
    def machines(self) -> frozenset[Machine]:
        """Those of its cells, their baselines and the published rows."""
        columns = self.columns.values()
        runs = chain(*(cell.runs for cell in self.cells.values()), *(column.baselines for column in columns))
        published = (row.machines for column in columns for row in column.published.values())
        return mixing.machines_of(runs).union(*published)

    @cached_property
    def versions_apart(self) -> list[str]:
        """The targets whose episodes keep the versions of one image apart."""
        apart = {t for (_, t), cell in self.cells.items() if cell.runs[0].key.setting.versions_apart}
        return [target for target in self.targets if target in apart]

    @property
    def pending(self) -> bool:
        return any(cell.state in PENDING for cell in self.cells.values())

    def may_be_zero(self, source: str, target: str) -> bool:
        """Whether the cell is a gain whose interval holds zero."""
        value = self.cells[source, target].value
        return self.figure is not Figure.ACCURACY and value is not None and value.holds_zero

    def lacks_seeds(self, source: str, target: str) -> bool:
        value = self.cells[source, target].value
        return value is not None and value.seeds < self.columns[target].seeds

    def mean_out_of_domain(self, places: Iterable[tuple[str, str]]) -> Mean | None:
        return self._mean((s, t) for s, t in places if s not in self.data or t not in self.data[s].names)

    def column_mean(self, target: str) -> Mean | None:
        """Over the out-of-domain sources, pools apart."""
        return self._mean(self._others(target))

    def column_accuracy(self, target: str) -> float | None:
        """In percent, of the cells in `column_mean`."""
        cells = (self.cells.get(place) for place in self._others(target))
        known = [cell.accuracy for cell in cells if cell and cell.accuracy is not None]
        return fmean(known) if known else None

    def _others(self, target: str) -> list[tuple[str, str]]:
        return [(s, target) for s in self.sources if s != target and not self.data[s].is_pool]

    def _mean(self, places: Iterable[tuple[str, str]]) -> Mean | None:
        values, complete = [], True
        for place in places:
            cell = self.cells.get(place)
            if cell and cell.value:
                values.append(cell.value.mean)
                complete &= not self.lacks_seeds(*place)
            else:
                complete &= cell is not None and cell.state is State.INFEASIBLE
        return Mean(fmean(values), complete) if values else None


def jobs_to_read(grid: Grid, runs: Sequence[RunState], published: Sequence[RunState]) -> list[int]:
    """Those whose episodes `build` needs. A published row's mean is enough where it is of the same ones."""
    longer = (i for i in published if grid.ida or i.key.setting.test_episodes > grid.setting.test_episodes)
    return [item.run.job_id for item in (*runs, *longer) if item.score]


def build(
    grid: Grid,
    figure: Figure,
    runs: Sequence[RunState],
    episodes: Mapping[int, Accuracies],
    published: Sequence[RunState] = (),
) -> Heatmap:
    """`episodes` has the accuracies of `jobs_to_read`. Each column takes those of `published` that fit it."""
    cells: dict[tuple[str, str], Cell] = {}
    columns: dict[str, Column] = {}
    for target, items in grouped(runs, lambda item: str(item.key.target)).items():
        baselines = [item for item in items if item.key.source is None]
        if pretrained := [item for item in items if item.key.source]:
            for source, seeds in grouped(pretrained, lambda item: str(item.key.source)).items():
                cells[source, target] = _cell(seeds, baselines, figure)
            columns[target] = _column(pretrained, baselines, episodes, published)
    data = {str(name): name for item in runs for name in (item.key.target, item.key.source) if name}
    # Targets first and in the same order, so that ID-PT is the diagonal.
    rows = sorted(
        {source for source, _ in cells},
        key=lambda name: (name not in columns, data[name].is_pool, name.casefold()),
    )
    transductive = any(item.transductive for item in runs)
    return Heatmap(grid, figure, rows, sorted(columns, key=str.casefold), cells, columns, data, transductive)


_MOST_TELLING = (State.RUNNING, State.FAILED, State.QUEUED, State.CANCELLED, State.DONE, State.INFEASIBLE)


def _cell(seeds: Sequence[RunState], baselines: Sequence[RunState], figure: Figure) -> Cell:
    values = [figure.of(item) for item in seeds]
    # A finished run with no figure yet is held up by a baseline, and takes that baseline's state.
    held_up = {item.key.seed for item, value in zip(seeds, values, strict=True) if item.score and not value}
    involved = [*seeds, *(baseline for baseline in baselines if baseline.key.seed in held_up)]
    telling = min(involved, key=lambda item: _MOST_TELLING.index(item.state))
    reason = telling.error or next((item.error for item in seeds if item.error), None)
    known = [
        percent(item.score).mean for item, value in zip(seeds, values, strict=True) if item.score and value
    ]
    in_domain, accuracy = seeds[0].key.regime is Regime.ID_PT, fmean(known) if known else None
    return Cell(telling.state, over_seeds(values), reason, in_domain, tuple(seeds), accuracy)


def _column(
    pretrained: Sequence[RunState],
    baselines: Sequence[RunState],
    episodes: Mapping[int, Accuracies],
    published: Sequence[RunState],
) -> Column:
    def by_seed(items: Iterable[RunState], regime: Regime) -> dict[int, Accuracies]:
        return {i.key.seed: episodes[i.run.job_id] for i in items if i.score and i.key.regime is regime}

    seeds = grouped(pretrained, lambda item: item.key.seed)
    by_key = {item.key: item for item in baselines}
    baselines_used = [item for item in baselines if item.key.seed in seeds]
    untrained, no_pt = (by_seed(baselines_used, regime) for regime in (Regime.UNTRAINED, Regime.NO_PT))

    # Sources are ranked and averaged only once none is still to come.
    waiting = any(item.state in PENDING and sources.is_single_other(item.key) for item in pretrained)
    ranking = [] if waiting else next(sources.rankings(pretrained), [])
    others = grouped((item for source in ranking for item in source), lambda item: item.key.seed)
    in_domain = by_seed(pretrained, Regime.ID_PT)
    floors = [item for item in baselines_used if item.score and item.key.regime is Regime.UNTRAINED]
    estimate = over_seeds(
        no_pt_accuracy(max(own, key=lambda i: bool(i.score)), by_key) for own in seeds.values()
    )
    return Column(
        untrained=over_seeds(percent(item.score) for item in floors if item.score),
        no_pt=estimate and replace(estimate, mean=as_accuracy(estimate.mean)),
        best_source=str(ranking[0][0].key.source) if len(ranking) > 1 else None,
        seeds=len(seeds),
        baselines=tuple(baselines),
        no_pt_and_untrained=[
            (values, untrained[seed]) for seed, values in no_pt.items() if seed in untrained
        ],
        in_and_out_of_domain=[
            (in_domain[seed], np.mean([episodes[item.run.job_id] for item in own], axis=0))
            for seed, own in others.items()
            if seed in in_domain
        ],
        ranked={str(own[0].key.source): by_seed(own, Regime.OOD_PT) for own in ranking},
        floor=fmean(accuracy_beside(pretrained[0].key, i, episodes) for i in floors) if floors else None,
        published=references([own[0].key for own in seeds.values()], published, episodes),
    )
