"""Choose the runs that a claim is tested on: its largest complete grid, at whichever one budget has it."""

from collections.abc import Callable, Collection, Sequence

from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.storage.db.reading import Machine
from fsl_tui.study.display.phrases import budget_words
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.budgets import FROZEN, BudgetRuns, Scheme, by_budget, with_baselines
from fsl_tui.study.results.complete_grids import CompleteGrid, select
from fsl_tui.study.results.notes import machines_of


class Evidence:
    """The runs of the paper's networks, and a record of those that the claims have used."""

    def __init__(self, lab: Lab, setting_id: int | None = None) -> None:
        """With `setting_id`, only the runs at its budget are used."""
        self.lab, self.setting_id, self.all_runs = lab, setting_id, lab.reader.runs()
        self._papers = [run for run in self.all_runs if run.key.learner.is_papers]
        if self.all_runs and not self._papers:
            raise InputError(
                "The claims are about the paper's networks, and none of them has been run. "
                "Enqueue a study with --arch proto, --head own and no --backbone."
            )
        self.budgets = self._budgets()
        self.run_ids: set[int] = set()  # of the runs that `select` has returned
        self.machines: set[Machine] = set()  # of all runs that were used, and of their baselines

    def _budgets(self, targets: Collection[str] = ()) -> list[BudgetRuns]:
        return by_budget(self._papers, self.lab.reader.accuracies, self.setting_id, targets)[0]

    def select(
        self,
        schemes: Callable[[BudgetRuns], Sequence[Scheme]] = lambda _: [FROZEN],
        in_domain: bool = False,
        across: Sequence[str] = (),
    ) -> CompleteGrid:
        """Return the largest grid that `complete_grids.select` finds at any budget."""
        grid = _largest(
            [select(budget, schemes(budget), in_domain, across) for budget in self.budgets], across
        )
        self.run_ids.update(run.run.id for run in grid.runs)
        self.note_machines(grid)
        return grid

    def select_target(self, target: str) -> CompleteGrid:
        """Return the largest grid of supervised, frozen runs on one target."""
        grid = _largest([select(budget, [FROZEN]) for budget in self._budgets([target])])
        self.note_machines(grid)
        return grid

    def note_machines(self, grid: CompleteGrid) -> None:
        self.machines |= machines_of(with_baselines(grid.runs))


def _largest(grids: Sequence[CompleteGrid], across: Sequence[str] = ()) -> CompleteGrid:
    """Return the grid with the most values of `across`, then the most runs, then the larger budget."""

    def size(grid: CompleteGrid) -> tuple[float, ...]:
        return *(len(grid.ood.values(field)) for field in across), len(grid.runs), *grid.budget.setting.budget

    return max(grids, key=size)


def covers(grid: CompleteGrid) -> str:
    """Describe a grid's OOD-PT runs in one line."""
    runs = grid.ood
    archs, ways, shots = ("/".join(map(str, sorted(runs.values(field)))) for field in ("arch", "way", "shot"))
    sizes = ", ".join(count(len(runs.values(noun)), noun) for noun in ("target", "source", "seed"))
    return f"{sizes}; {archs} {ways}-way {shots}-shot; {budget_words(grid.budget.setting)}"
