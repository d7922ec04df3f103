"""The field's usual table: a row for each method, and a column for each dataset and shot."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, replace

from fsl_tui.core import stats
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.specs.runs import DataName, LearnerName
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results import mixing
from fsl_tui.study.results.contests.comparing import LEVEL
from fsl_tui.study.results.contests.contenders import (
    BASELINES,
    Column,
    Contender,
    Weights,
    clashes,
    column_of,
    contenders,
)
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.contests.pairing import Episodes, pairs
from fsl_tui.study.results.contests.sides import parse_side, spelt_out
from fsl_tui.study.results.learner_names import has_own_part
from fsl_tui.study.results.means import ReadEpisodes, grouped

MEAN = DataName(("mean",), ("",), generated=False)  # the target of a column that averages the others


@dataclass(frozen=True)
class Cell:
    accuracy: Estimate  # in percent
    complete: bool  # whether it has every seed and source that its column has
    bold: bool = False  # the best of its column, or not told from it
    best: bool = False


@dataclass(frozen=True)
class AccuracyTable:
    rows: list[Contender]
    columns: list[Column]
    cells: dict[tuple[Contender, Column], Cell]  # absent where there is no finished run
    other_settings: list[int]  # of runs that are left out for their budget
    other_weights: list[Weights]  # that have runs, and weren't asked for

    @property
    def mixed(self) -> list[str]:
        """The note that its runs are from several devices or number formats, if they are."""
        return mixing.notes(mixing.machines_of(item for row in self.rows for item in row.finished))

    def records(self) -> Iterator[dict[str, object]]:
        """One for each cell, with accuracies as fractions."""
        for row, column in ((row, column) for row in self.rows for column in self.columns):
            if cell := self.cells.get((row, column)):
                own = cell.accuracy
                widths = {"ci95": own.ci95, "episode_ci95": own.episode_ci95, "seed_sd": own.seed_sd}
                yield {
                    "method": spelt_out(row),
                    "arch": str(row.learner),
                    "target": str(column.target),
                    "n_way": column.way,
                    "k_shot": column.shot,
                    "accuracy": own.mean / 100,
                    **{name: width and width / 100 for name, width in widths.items()},
                    "seeds": own.seeds,
                    "n_episodes": own.n,
                    "best": int(cell.best),
                    "bold": int(cell.bold),
                    "complete": int(cell.complete),
                    "transductive": int(row.transductive),
                }


def accuracy_table(
    runs: Sequence[RunState], read: ReadEpisodes, filters: Filters | None = None, rows: Collection[str] = ()
) -> AccuracyTable:
    """`rows` names them as for `compare`, in order. By default, there is one for all that has been run."""
    filters, others = filters or Filters(), list[Weights]()
    if rows:
        named = {typed: _named(typed, runs, filters) for typed in rows}
        found = list({spelt_out(own, ["setting"]): own for row in named.values() for own in row}.values())
    else:
        found = contenders(filters.apply(runs))
        present = [weights for weights in Weights if any(own.weights is weights for own in found)]
        wanted = filters.regimes or [own for own in present if own not in BASELINES][:1]
        others = [weights for weights in present if weights not in wanted]
        found = sorted((own for own in found if own.weights in (None, *wanted)), key=_order)
    if not found:
        raise InputError("No finished run matches." if runs else "There are no runs yet. Try `fsl-tui demo`.")
    kept = _of_one_budget(found)
    for typed in rows:
        if all(own in found and own not in kept for own in named[typed]):
            raise InputError(
                f"{typed} ran at another budget than the other rows. To show it anyway, name "
                f"{shlex.quote(spelt_out(named[typed][-1], ['setting']))}."
            )
    episodes, cells = Episodes(read), dict[tuple[Contender, Column], Cell]()
    every = {column for row in kept for column in row.entries}
    columns = sorted((column for column in every if not column.is_superseded(every)), key=_place)
    for column in columns:
        entrants = [row for row in kept if column in row.entries]
        episodes.load(runs.values() for row in entrants for runs in row.entries[column].values())
        cells |= {(row, column): cell for row, cell in _cells(entrants, [column], episodes).items()}
    for (way, shot), own in grouped(columns, lambda column: (column.way, column.shot)).items():
        entrants = [row for row in kept if all(column in row.entries for column in own)]
        if len(own) > 1 and entrants:
            columns.append(mean := Column(MEAN, way, shot))
            cells |= {(row, mean): cell for row, cell in _cells(entrants, own, episodes).items()}
    left_out = {own.setting_id for own in found if own not in kept}
    left_out |= {
        item.run.setting_id
        for row in kept
        for item in row.finished
        if column_of(item.key).is_superseded(every)
    }
    return AccuracyTable(kept, columns, cells, sorted(left_out), others)


def _named(typed: str, runs: Sequence[RunState], filters: Filters) -> list[Contender]:
    """At each budget. A bare name means what it does in `compare`."""
    found = parse_side(typed, runs, filters).contenders(runs)
    return [own for own in found if own.usualness == min(other.usualness for other in found)]


def _order(row: Contender) -> tuple[object, ...]:
    """Others' networks first, then the baselines, and users' own parts last. Ids have no say."""
    learner, usual = row.learner, LearnerName(Arch.PROTO)
    parts = zip(astuple(learner), astuple(usual), strict=True)
    method, head, backbone, tuning = ((ours != default, ours) for ours, default in parts)
    weights = row.weights is not None, row.weights not in BASELINES, row.usualness[0]
    family = has_own_part(learner), method, backbone, row.transductive, head, tuning
    return *weights, *family, row.usualness, str(row.variant), str(row.recipe)


def _place(column: Column) -> tuple[object, ...]:
    return str(column.target).casefold(), column.target.contents, column.way, column.shot


def _of_one_budget(found: Sequence[Contender]) -> list[Contender]:
    """That with the most finished runs, and of those the latest. A row that names its setting stays."""
    sizes = Counter[object]()
    for own in found:
        sizes[tuple(own.conditions.items())] += sum(item.score is not None for item in own.runs)
    budget: dict[str, object] = {}
    for own in sorted(
        (own for own in found if "setting" not in own.named),
        key=lambda own: (bool(own.variant), sizes[tuple(own.conditions.items())], own.setting_id),
        reverse=True,
    ):
        if not clashes(own.conditions, budget):
            budget |= own.conditions
    return [own for own in found if "setting" in own.named or not clashes(own.conditions, budget)]


def _cells(rows: Sequence[Contender], columns: Sequence[Column], episodes: Episodes) -> dict[Contender, Cell]:
    """Of one column, or of the mean of several."""

    def accuracy(row: Contender) -> Estimate:
        return stats.across_targets(
            {seed: episodes.accuracy(list(runs.values())) for seed, runs in row.entries[column].items()}
            for column in columns
        )

    def lead(row: Contender, over: Contender) -> Estimate | None:
        shared = [own for column in columns if (own := pairs(row, over, column))]
        return stats.across_targets(map(episodes.differences, shared)) if shared else None

    cells = {row: Cell(accuracy(row), all(_is_complete(row, rows, own) for own in columns)) for row in rows}
    # Rows may differ in their seeds or episodes, so the best is found on the runs that they share.
    best, *rest = sorted(rows, key=lambda row: (cells[row].complete, cells[row].accuracy.mean), reverse=True)
    for row in rest:
        if (ahead := lead(row, best)) and ahead.mean > 0:
            best = row

    def is_beaten(row: Contender) -> bool:
        """By the best, or by another row, for which the level is divided by their number."""
        if (ahead := lead(row, best)) is None or (ahead.mean < 0 and not ahead.holds_zero):
            return True
        higher = (
            own for own in rows if own is not best and cells[own].accuracy.mean > cells[row].accuracy.mean
        )
        leads = (found for own in higher if (found := lead(row, own)) and found.mean < 0)
        return any(own.p_value is not None and own.p_value < LEVEL / (len(rows) - 1) for own in leads)

    for row in rows if len(rows) > 1 else ():
        cells[row] = replace(cells[row], bold=row is best or not is_beaten(row), best=row is best)
    return cells


def _is_complete(row: Contender, rows: Sequence[Contender], column: Column) -> bool:
    seeds, ours = {seed for own in rows for seed in own.entries[column]}, row.entries[column]
    alike = [
        own for own in rows if own.weights is row.weights and own.averages_sources and row.averages_sources
    ]
    sources = {source for own in alike for runs in own.entries[column].values() for source in runs}
    return all(seed in ours and sources <= ours[seed].keys() for seed in seeds)
