"""One figure or table of a report, and the sentences that captions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.study_files import command
from fsl_tui.study.results.complete_grids import CompleteGrid
from fsl_tui.study.results.notes import interval_meaning
from fsl_tui.tables.table import Table

Draw = Callable[[Figure], None]
_MISSING = "The runs for it are missing, unfinished or infeasible."


@dataclass(frozen=True)
class ReportItem:
    name: str  # of its files
    title: str
    caption: str
    table: pd.DataFrame | None = None  # None if there is nothing to show
    draw: Draw | None = None
    commands: Sequence[str] = ()  # these queue the runs that it lacks
    latex: Table | None = None  # for LaTeX, in place of `table`

    @classmethod
    def missing(cls, name: str, title: str, grid: CompleteGrid) -> "ReportItem":
        """Return an item that has no runs to show, with the commands that would complete its grid."""
        return cls(name, title, _MISSING, commands=commands(grid))


def figure_names(number: str, title: str) -> tuple[str, str]:
    """Return the file name and the heading of one of the paper's figures."""
    return f"figure-{number.lower().replace('.', '')}", f"Figure {number}. {title}"


def commands(grid: CompleteGrid) -> list[str]:
    return list(map(command, grid.lacking))


def error_bars(grid: CompleteGrid, of: str = "") -> str:
    seeds = {len(runs.values("seed")) for runs in grid.runs.by("target").values()}
    return f"Error bars are 95% intervals{of}. {interval_meaning(seeds)}"


def coverage(grid: CompleteGrid) -> str:
    """Describe the runs of a grid that isn't empty, and what was left out of it."""
    runs, setting = grid.runs, grid.budget.setting
    learners = ", ".join(map(grid.budget.label, sorted(runs.values("learner"))))
    ways, shots = ("/".join(map(str, sorted(runs.values(field)))) for field in ("way", "shot"))
    recipes = runs.by("recipe")
    adapted = " and ".join(["No-PT", *(f"IDA ({recipe} recipe)" for recipe in recipes if recipe)])
    episodes = f"{count(setting.adapt_episodes, 'episode')} for {adapted}"
    if None in recipes:
        episodes = f"{count(setting.test_episodes, 'test episode')} per run without IDA, and {episodes}"
    caption = (
        f"It covers {count(len(runs.values('target')), 'target')} and "
        f"{count(len(grid.ood.values('source')), 'source')}; {learners}; {ways}-way; {shots}-shot; "
        f"{count(len(runs.values('seed')), 'seed')}; {episodes}."
    )
    if grid.infeasible:
        caption += f" Left out: {count(grid.infeasible, 'infeasible combination')}."
    if grid.unmatched:
        compared = " and ".join(grid.across).replace("arch", "network")
        unmatched = count(grid.unmatched, "combination")
        caption += f" Left out because they weren't run for every {compared}: {unmatched}."
    if grid.incomplete:
        caption += f" Left out as incomplete: {count(grid.incomplete, 'other combination')}."
    return caption
