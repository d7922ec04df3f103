"""`table`: the field's usual table, with a row for each method and a column for each dataset and shot."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from itertools import chain, product

from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.runs import DataName, LearnerName
from fsl_tui.core.statistics import Estimate, mean_interval
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.comparison import LEVEL
from fsl_tui.study.results.learner_names import has_own_part
from fsl_tui.study.results.method_names import parse_side, spelt_out
from fsl_tui.study.results.methods import (
    BASELINES,
    Filters,
    MethodRuns,
    Weights,
    clashes,
    group_by_method,
    paired_runs,
)
from fsl_tui.study.results.notes import machine_notes, machines_of
from fsl_tui.study.results.pairing import over_draws, paired_differences
from fsl_tui.study.results.run_table import Draw, ReadEpisodes, RunTable, TargetTask, grouped

MEAN = DataName(("mean",), ("",), generated=False)  # the target of a column that averages the others


@dataclass(frozen=True)
class AccuracyCell:
    accuracy: Estimate  # in percent
    complete: bool  # whether it has every seed and source that its column has
    bold: bool = False  # the best of its column, or tied with the best
    best: bool = False


@dataclass(frozen=True)
class AccuracyTable:
    rows: list[MethodRuns]
    columns: list[TargetTask]
    cells: dict[tuple[MethodRuns, TargetTask], AccuracyCell]  # absent where there is no finished run
    other_settings: list[int]  # of runs that are left out for their budget
    other_weights: list[Weights]  # that have runs, but weren't asked for

    @property
    def mixed(self) -> list[str]:
        """The note that its runs are from several devices or number formats, if they are."""
        return machine_notes(machines_of(run for row in self.rows for run in row.finished))

    def records(self) -> Iterator[dict[str, object]]:
        """Yield each cell, with accuracies as fractions."""
        for row, column in product(self.rows, self.columns):
            if cell := self.cells.get((row, column)):
                accuracy = cell.accuracy
                widths = {
                    "ci95": accuracy.ci95,
                    "episode_ci95": accuracy.episode_ci95,
                    "seed_sd": accuracy.seed_sd,
                }
                yield {
                    "method": spelt_out(row),
                    "arch": str(row.learner),
                    "target": str(column.target),
                    "n_way": column.way,
                    "k_shot": column.shot,
                    "accuracy": accuracy.mean / 100,
                    **{name: width and width / 100 for name, width in widths.items()},
                    "seeds": accuracy.seeds,
                    "n_episodes": accuracy.n,
                    "best": int(cell.best),
                    "bold": int(cell.bold),
                    "complete": int(cell.complete),
                    "transductive": int(row.transductive),
                }


def accuracy_table(
    runs: Sequence[RunState], read: ReadEpisodes, filters: Filters | None = None, rows: Collection[str] = ()
) -> AccuracyTable:
    """Build the table. `rows` names its methods in order, as for `compare`. By default it has all of them."""
    filters = filters or Filters()
    methods, other_weights = (_named_rows(rows, runs, filters), []) if rows else _default_rows(runs, filters)
    if not methods:
        raise InputError("No finished run matches." if runs else "There are no runs yet. Try `fsl-tui demo`.")
    kept = _of_one_budget(methods)
    tasks = {task for method in kept for task in method.entries}
    superseded = {task for task in tasks if task.is_superseded(tasks)}
    columns = sorted(tasks - superseded, key=_column_order)
    averaged = {column: [column] for column in columns}  # the tasks that each column averages
    for (way, shot), same_task in grouped(columns, lambda column: (column.way, column.shot)).items():
        if len(same_task) > 1:
            averaged[TargetTask(MEAN, way, shot)] = same_task

    estimates = _Estimates(RunTable.of(runs, read))
    cells: dict[tuple[MethodRuns, TargetTask], AccuracyCell] = {}
    for column, column_tasks in averaged.items():
        if present := [method for method in kept if all(task in method.entries for task in column_tasks)]:
            for row, cell in _column_cells(present, column_tasks, estimates).items():
                cells[row, column] = cell
    left_out = {method.setting_id for method in methods if method not in kept}
    left_out |= {
        run.run.setting_id for row, task in product(kept, superseded) for run in row.finished_on(task)
    }
    shown = list(dict.fromkeys(column for _, column in cells))
    return AccuracyTable(kept, shown, cells, sorted(left_out), other_weights)


def _default_rows(runs: Sequence[RunState], filters: Filters) -> tuple[list[MethodRuns], list[Weights]]:
    """Return the methods with the most usual weights, or those of `filters`, and the weights left out."""
    methods = group_by_method(filters.apply(runs))
    present = [weights for weights in Weights if any(method.weights is weights for method in methods)]
    wanted = filters.regimes or [weights for weights in present if weights not in BASELINES][:1]
    rows = sorted((method for method in methods if method.weights in (None, *wanted)), key=_row_order)
    return rows, [weights for weights in present if weights not in wanted]


def _named_rows(names: Collection[str], runs: Sequence[RunState], filters: Filters) -> list[MethodRuns]:
    """Return the methods that these names mean, at each budget. Refuse one that lacks the table's budget."""
    meant = {}
    for typed in names:
        methods = parse_side(typed, runs, filters).methods(runs)
        most_usual = min(method.usualness for method in methods)
        meant[typed] = [method for method in methods if method.usualness == most_usual]
    rows = list({spelt_out(method, ["setting"]): method for method in chain(*meant.values())}.values())
    other_budget = set(rows) - set(_of_one_budget(rows))
    for typed, methods in meant.items():
        if other_budget.issuperset(methods):
            raise InputError(
                f"{typed} ran at another budget than the other rows. To show it anyway, name "
                f"{shlex.quote(spelt_out(methods[-1], ['setting']))}."
            )
    return rows


def _row_order(row: MethodRuns) -> tuple[object, ...]:
    """Put published networks first, then the baselines, and users' parts last. Ids have no effect."""
    learner = row.learner
    parts = zip(astuple(learner), astuple(LearnerName(Arch.PROTO)), strict=True)
    method, head, backbone, tuning = ((part != default, part) for part, default in parts)
    weights = row.weights is not None, row.weights not in BASELINES, row.usualness[0]
    family = has_own_part(learner), method, backbone, row.transductive, head, tuning
    return *weights, *family, row.usualness, str(row.variant), str(row.recipe)


def _column_order(column: TargetTask) -> tuple[object, ...]:
    return str(column.target).casefold(), column.target.contents, column.way, column.shot


def _of_one_budget(methods: Sequence[MethodRuns]) -> list[MethodRuns]:
    """Keep the methods at the budget with the most finished runs. The latest budget wins a tie.

    A method whose setting was named is kept at any budget.
    """
    finished = Counter[object]()
    for method in methods:
        finished[tuple(method.conditions.items())] += sum(run.score is not None for run in method.runs)

    def priority(method: MethodRuns) -> tuple[bool, int, int]:
        return bool(method.variant), finished[tuple(method.conditions.items())], method.setting_id

    budget: dict[str, object] = {}
    for method in sorted(methods, key=priority, reverse=True):
        if "setting" not in method.named and not clashes(method.conditions, budget):
            budget |= method.conditions
    return [
        method for method in methods if "setting" in method.named or not clashes(method.conditions, budget)
    ]


class _Estimates:
    """Rows' accuracies and differences over some tasks. Each task is computed once, for all its columns."""

    def __init__(self, table: RunTable) -> None:
        self._table = table
        self._accuracies, self._differences = cache(self._accuracies_on), cache(self._differences_on)

    def accuracy(self, row: MethodRuns, tasks: Sequence[TargetTask]) -> Estimate:
        return over_draws(dict(chain(*(self._accuracies(row, task).items() for task in tasks))))

    def lead(self, row: MethodRuns, other: MethodRuns, tasks: Sequence[TargetTask]) -> Estimate | None:
        """Return `row` minus `other` on the runs that they share, if there are any."""
        differences = dict(chain(*(self._differences(row, other, task).items() for task in tasks)))
        return over_draws(differences) if differences else None

    def _accuracies_on(self, row: MethodRuns, task: TargetTask) -> dict[Draw, Estimate]:
        sample = self._table.subset(row.finished_on(task)).sample()
        return {draw: mean_interval(100 * accuracies) for draw, accuracies in sample.items()}

    def _differences_on(self, row: MethodRuns, other: MethodRuns, task: TargetTask) -> dict[Draw, Estimate]:
        samples = [self._table.subset(runs).sample() for runs in paired_runs(row, other, task)]
        return paired_differences(*samples) if samples else {}


def _column_cells(
    rows: Sequence[MethodRuns], tasks: Sequence[TargetTask], estimates: _Estimates
) -> dict[MethodRuns, AccuracyCell]:
    """Return the cells of a column that averages `tasks`, with its best row and that row's ties marked."""
    cells = {
        row: AccuracyCell(
            estimates.accuracy(row, tasks), all(_is_complete(row, rows, task) for task in tasks)
        )
        for row in rows
    }
    if len(rows) == 1:
        return cells
    # Rows may differ in their seeds or episodes, so the best is found on the runs that they share.
    best, *rest = sorted(rows, key=lambda row: (cells[row].complete, cells[row].accuracy.mean), reverse=True)
    for row in rest:
        if (gap := estimates.lead(row, best, tasks)) and gap.mean > 0:
            best = row

    def is_beaten(row: MethodRuns) -> bool:
        """Whether the best row beats it, or another does at the level divided by the number of other rows."""
        if (gap := estimates.lead(row, best, tasks)) is None or (gap.mean < 0 and not gap.holds_zero):
            return True
        higher = (r for r in rows if r is not best and cells[r].accuracy.mean > cells[row].accuracy.mean)
        p_values = (
            gap.p_value for other in higher if (gap := estimates.lead(row, other, tasks)) and gap.mean < 0
        )
        return any(p is not None and p < LEVEL / (len(rows) - 1) for p in p_values)

    return {
        row: replace(cells[row], bold=row is best or not is_beaten(row), best=row is best) for row in rows
    }


def _is_complete(row: MethodRuns, rows: Sequence[MethodRuns], task: TargetTask) -> bool:
    """Whether a row has every seed of a task, and every source that comparable rows have."""
    seeds = {seed for other in rows for seed in other.entries[task]}
    sources = {
        run.key.source for other in rows if row.shares_sources_with(other) for run in other.finished_on(task)
    }
    by_seed = row.entries[task]
    return all(seed in by_seed and sources <= by_seed[seed].keys() for seed in seeds)
