"""A source x target heatmap as numbers, with the published networks that belong beside its columns."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import fmean

from fsl_tui.core.specs.choices import REFERENCES, SELF, Regime
from fsl_tui.core.specs.published import FIT, PIXELS, typed_as
from fsl_tui.core.specs.runs import DataName, RunKey, Setting
from fsl_tui.core.statistics import Estimate
from fsl_tui.core.two_way import TwoWay
from fsl_tui.storage.db.reading import Grid, Machine, RunState
from fsl_tui.storage.db.tables import PENDING, State
from fsl_tui.study.results.labels import learner_label, machines_of
from fsl_tui.study.results.regimes import clip_accuracy, no_pt_accuracy
from fsl_tui.study.results.run_table import (
    Figure,
    FigureOf,
    ReadEpisodes,
    RunTable,
    grouped,
    is_single_other,
    over_seeds,
    percent,
)

# These decide how our networks are trained, and change no published row.
_TRAINING = {"pretrain_episodes", "adapt_episodes", "adapt_steps", "train_queries", "episodes_per_update"}
# A cell shows the first of these that one of its runs is in.
_STATE_PRIORITY = (State.RUNNING, State.FAILED, State.QUEUED, State.CANCELLED, State.DONE, State.INFEASIBLE)


@dataclass(frozen=True)
class Reference:
    """A published network, outside scores or another network's Frozen run, on the episodes of a column."""

    accuracy: float | None  # percent, over the seeds that it has finished
    state: State  # of its first run
    complete: bool  # whether it has all of the column's seeds
    overlap: str | None
    key: RunKey  # of its first run
    machines: frozenset[Machine]


def is_network_row(key: RunKey) -> bool:
    """Whether a run needs no source: it is a published row, outside scores, or Frozen or No-PT beside it."""
    return key.regime in REFERENCES or (key.source is None and key.learner.starts_published)


def row_name(run: RunState) -> str:
    """Return a row's name. It lacks a published network's head, which is always that of the heatmap."""
    learner = run.key.learner
    if run.key.regime is Regime.OUTSIDE:
        return learner_label(learner, run.transductive)
    return f"{learner.backbone}:frozen" if learner.starts_published else learner.backbone


def runs_beside(column: RunTable, published: RunTable) -> dict[str, RunTable]:
    """Select, for each network, one run for each seed of a column, with its head and test episodes.

    Among several, a finished run wins, then one that was tested like the column, and then the latest.
    """
    ours, seeds = column[0].key, column.values("seed")
    fitting = published.where(target=ours.target).where(lambda key: key.seed in seeds and _fits(key, ours))

    def preference(run: RunState) -> tuple[bool, bool]:
        return bool(run.score), _tested_alike(run.key.setting, ours.setting)

    return {
        name: published.subset({run.key.seed: run for run in sorted(runs, key=preference)}.values())
        for name, runs in grouped(fitting, row_name).items()
    }


def references(column: RunTable, published: RunTable) -> dict[str, Reference]:
    """Return, by name, the published networks and outside scores that belong beside a column."""
    return {
        name: Reference(
            accuracy=accuracy_on_episodes_of(column[0].key, runs),
            state=runs[0].state,
            complete=len(runs.finished) == len(column.values("seed")),
            overlap=runs[0].run.training_overlap,
            key=runs[0].key,
            machines=machines_of(runs),
        )
        for name, runs in runs_beside(column, published).items()
    }


def accuracy_on_episodes_of(key: RunKey, frozen: RunTable) -> float | None:
    """Return the finished `frozen` runs' mean accuracy in percent, on only the episodes that `key` has."""
    wanted = key.setting.adapt_episodes if key.ida else key.setting.test_episodes
    accuracies, longer = [], []
    for run in frozen:
        if run.score and (key.ida or run.score.n_episodes > wanted):
            longer.append(run)
        elif run.score:  # its stored mean is of the same episodes
            accuracies.append(percent(run.score).mean)
    accuracies += [100 * float(episodes[:wanted].mean()) for episodes in frozen.subset(longer).episodes()]
    return fmean(accuracies) if accuracies else None


def _fits(row: RunKey, ours: RunKey) -> bool:
    """Whether a row belongs beside our run. Most need only its episodes, and its head if they take one."""
    theirs, learner = row.learner, ours.learner
    enough = row.setting.test_episodes >= ours.setting.test_episodes and row.setting.task == ours.setting.task
    if row.regime is Regime.OUTSIDE or theirs.backbone == FIT:
        return enough
    if (theirs.head, theirs.head_tuning) != (learner.head, learner.head_tuning):
        return False
    if row.regime is not Regime.PUBLISHED:
        plain = theirs.method == learner.method and theirs.tuning == theirs.head_tuning
        return enough and plain and row.regime is Regime.UNTRAINED and theirs.backbone != learner.backbone
    if learner.starts_published or typed_as(theirs.backbone) not in (None, PIXELS):
        return enough
    return _tested_alike(row.setting, ours.setting)  # it may have seen images of its setting's size


def _tested_alike(first: Setting, second: Setting) -> bool:
    return first == second or first.model_dump(exclude=_TRAINING) == second.model_dump(exclude=_TRAINING)


@dataclass(frozen=True)
class HeatmapCell:
    """One source on one target. `value` is from the finished seeds, and `state` describes the others."""

    state: State
    value: Estimate | None
    reason: str | None
    in_domain: bool
    runs: tuple[RunState, ...]  # one for each seed
    accuracy: float | None  # percent. It is `value` plus its baseline


@dataclass(frozen=True, eq=False)
class HeatmapColumn:
    """One target. Its sources' accuracies are fitted together, so they share what a seed does to all."""

    no_pt: Estimate | None  # percent, estimated for the episodes of this column's runs
    floor: float | None  # Untrained in percent, on the episodes of this column's runs
    seeds: int  # the most that any cell was asked for, without those of a race for the best source
    baselines: tuple[RunState, ...]
    published: dict[str, Reference]
    accuracies: TwoWay[str] | None  # by source, once one has finished
    ranking: list[str]  # the single other sources that have a result, the best first
    in_domain: str | None  # the source of ID-PT, if it has a result
    awaited: bool  # whether a source that will be ranked has no result yet

    @property
    def overlap(self) -> str | None:
        """Why the weights that its learner starts from may have been trained on the target."""
        return next(filter(None, (run.run.training_overlap for run in self.baselines)), None)

    @cached_property
    def bias(self) -> Estimate | None:
        """The optimistic bias (Eq. 6): ID-PT minus the mean of the ranked sources."""
        if self.accuracies and self.in_domain and self.ranking:
            return self.accuracies.difference(self.in_domain, *self.ranking)
        return None

    @cached_property
    def best_source(self) -> str | None:
        """The first of the ranking, once it has a rival and all of them have several seeds."""
        gaps = [self.behind(source) for source in self.ranking[1:]]
        return self.ranking[0] if gaps and not self.awaited and all(gap.seeds > 1 for gap in gaps) else None

    @cached_property
    def tied(self) -> frozenset[str]:
        """The other sources whose difference from the best has zero inside its interval."""
        rivals = self.ranking[1:] if self.best_source else ()
        return frozenset(source for source in rivals if not self.behind(source).is_clear)

    def behind(self, source: str) -> Estimate:
        """Return the accuracy of the ranking's first source minus that of another, in points."""
        assert self.accuracies
        leader = self.ranking[0]
        return Estimate(0, 0, 0) if source == leader else self.accuracies.difference(leader, source)


@dataclass(frozen=True)
class CellMean:
    value: float
    complete: bool  # whether every feasible cell is in it, with all its seeds


@dataclass(frozen=True)
class Heatmap:
    grid: Grid
    figure: Figure
    sources: list[str]
    targets: list[str]
    cells: dict[tuple[str, str], HeatmapCell]  # by (source, target); absent where nothing was queued
    columns: dict[str, HeatmapColumn]
    data: dict[str, DataName]  # for each of `sources` and `targets`
    transductive: bool

    @property
    def caption(self) -> str:
        return self.figure.caption(self.grid.learner)

    @cached_property
    def own_images(self) -> str | None:
        """The source that stands for each target's own images (Self-PT). It is in no mean and no ranking."""
        regimes = {cell.runs[0].key.regime: source for (source, _), cell in self.cells.items()}
        return regimes.get(Regime.SELF_PT)

    @cached_property
    def generated(self) -> frozenset[str]:
        return frozenset(name for name, data in self.data.items() if data.generated) - {self.own_images}

    @cached_property
    def published(self) -> list[str]:
        """The published networks that any column has."""
        return list(dict.fromkeys(name for column in self.columns.values() for name in column.published))

    @cached_property
    def machines(self) -> frozenset[Machine]:
        """The machines that computed the cells, their baselines and the published rows."""
        columns = self.columns.values()
        runs = chain(*(cell.runs for cell in self.cells.values()), *(column.baselines for column in columns))
        published = (row.machines for column in columns for row in column.published.values())
        return machines_of(runs).union(*published)

    @cached_property
    def versions_apart(self) -> list[str]:
        """The targets whose episodes keep the versions of one image apart."""
        keys = {target: cell.runs[0].key for (_, target), cell in self.cells.items()}
        return [target for target in self.targets if keys[target].setting.versions_apart]

    @property
    def pending(self) -> bool:
        return any(cell.state in PENDING for cell in self.cells.values())

    def may_be_zero(self, source: str, target: str) -> bool:
        """Whether the cell is a gain whose interval holds zero, or that has only one seed."""
        value = self.cells[source, target].value
        return self.figure is not Figure.ACCURACY and value is not None and not value.is_clear

    def lacks_seeds(self, source: str, target: str) -> bool:
        value = self.cells[source, target].value
        return value is not None and value.seeds < self.columns[target].seeds

    def mean_out_of_domain(self, places: Iterable[tuple[str, str]]) -> CellMean | None:
        """Return the mean of these (source, target) cells, without those whose source holds the target."""
        others = ((s, t) for s, t in places if s != self.own_images)
        return self._mean((s, t) for s, t in others if s not in self.data or t not in self.data[s].names)

    def column_mean(self, target: str) -> CellMean | None:
        """Return the mean over a target's single other sources."""
        return self._mean((source, target) for source in self.single_sources if source != target)

    def column_accuracy(self, target: str) -> float | None:
        """Return the mean accuracy of the cells in `column_mean`, in percent."""
        cells = (self.cells.get((source, target)) for source in self.single_sources if source != target)
        known = [cell.accuracy for cell in cells if cell and cell.accuracy is not None]
        return fmean(known) if known else None

    @property
    def single_sources(self) -> list[str]:
        return [name for name in self.sources if not self.data[name].is_pool and name != self.own_images]

    def _mean(self, places: Iterable[tuple[str, str]]) -> CellMean | None:
        values, complete = [], True
        for place in places:
            cell = self.cells.get(place)
            if cell and cell.value:
                values.append(cell.value.mean)
                complete &= not self.lacks_seeds(*place)
            else:
                complete &= cell is not None and cell.state is State.INFEASIBLE
        return CellMean(fmean(values), complete) if values else None


def build_heatmap(
    grid: Grid, figure: Figure, runs: Iterable[RunState], published: Iterable[RunState], read: ReadEpisodes
) -> Heatmap:
    """Build a heatmap from a grid's runs and their baselines. It doesn't call `read` after it is built.

    Each column takes those of the `published` runs that fit it.
    """
    table = RunTable.of(runs, read)
    networks = RunTable.of(published, read)
    cells: dict[tuple[str, str], HeatmapCell] = {}
    columns: dict[str, HeatmapColumn] = {}
    for target, column in table.by(lambda key: str(key.target)).items():
        baselines = column.where(source=None)
        if pretrained := column.where(lambda key: key.source):
            columns[target], by_source = _column(pretrained, baselines, networks, figure)
            cells |= {(source, target): cell for source, cell in by_source.items()}
    data = {str(name): name for run in table for name in (run.key.target, run.key.source) if name}
    # The targets come first and in the columns' order, so that ID-PT is the diagonal.
    rows = sorted(
        {source for source, _ in cells},
        key=lambda name: (name == SELF, name not in columns, data[name].is_pool, name.casefold()),
    )
    transductive = any(run.transductive for run in table)
    return Heatmap(grid, figure, rows, sorted(columns, key=str.casefold), cells, columns, data, transductive)


def _column(
    pretrained: RunTable, baselines: RunTable, published: RunTable, figure: Figure
) -> tuple[HeatmapColumn, dict[str, HeatmapCell]]:
    """Return a target's column, and its cells by source."""
    sources: dict[str, RunTable] = pretrained.by(lambda key: str(key.source))
    # A race for the best source adds seeds without baselines. They only tell the sources apart.
    seeds = baselines.values("seed") or pretrained.values("seed")
    whole = pretrained.where(lambda key: key.seed in seeds)

    def by_source(figure_of: FigureOf, among: Container[int] = seeds) -> dict[str, dict[int, Estimate]]:
        figures = {
            source: {
                run.key.seed: value for run in runs if run.key.seed in among and (value := figure_of(run))
            }
            for source, runs in sources.items()
        }
        return {source: by_seed for source, by_seed in figures.items() if by_seed}

    values: dict[str, Estimate] = {}
    accuracies: dict[str, Estimate] = {}
    model, figures = None, by_source(figure.of)
    if finished := by_source(Figure.ACCURACY.of, pretrained.values("seed")):
        model = TwoWay.fit(finished)
    if model and figures:  # a gain from IDA has a baseline for each source, and so needs its own model
        values = TwoWay.fit(figures).means() if figure is Figure.IDA else model.means(figures)
        accuracies = model.means(
            {source: {n: finished[source][n] for n in figures[source]} for source in figures}
        )
    cells = {
        source: _cell(runs, baselines, figure, values.get(source), accuracies.get(source))
        for source, runs in sources.items()
    }
    others = [source for source in finished if is_single_other(sources[source][0].key)]
    no_pt = over_seeds(
        no_pt_accuracy(whole, (runs.finished or runs)[0]) for runs in whole.by("seed").values()
    )
    column = HeatmapColumn(
        no_pt=no_pt and replace(no_pt, mean=clip_accuracy(no_pt.mean)),
        floor=accuracy_on_episodes_of(pretrained[0].key, baselines.finished.where(regime=Regime.UNTRAINED)),
        seeds=len(seeds),
        baselines=tuple(baselines),
        published=references(whole, published),
        accuracies=model,
        ranking=model.ranking(others) if model else [],
        in_domain=next(
            (source for source in finished if sources[source][0].key.regime is Regime.ID_PT), None
        ),
        awaited=any(
            run.state in PENDING and str(run.key.source) not in finished
            for run in pretrained.where(is_single_other)
        ),
    )
    return column, cells


def _cell(
    seeds: RunTable, baselines: RunTable, figure: Figure, value: Estimate | None, accuracy: Estimate | None
) -> HeatmapCell:
    # A finished run without its figure is waiting for a baseline, and takes that baseline's state.
    waiting = {run.key.seed for run in seeds.finished if not figure.of(run)}
    involved = [*seeds, *(baseline for baseline in baselines if baseline.key.seed in waiting)]
    shown = min(involved, key=lambda run: _STATE_PRIORITY.index(run.state))
    return HeatmapCell(
        state=shown.state,
        value=value,
        reason=shown.error or next((run.error for run in seeds if run.error), None),
        in_domain=seeds[0].key.regime is Regime.ID_PT,
        runs=tuple(seeds),
        accuracy=accuracy.mean if accuracy else None,
    )
