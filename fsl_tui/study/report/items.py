"""One figure or table of a report, with the sentences that captions share and the style that charts share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.study_files import command
from fsl_tui.study.results.complete_grids import CompleteGrid
from fsl_tui.study.results.labels import interval_meaning
from fsl_tui.tables.table import Table

Draw = Callable[[Canvas], None]
# Okabe and Ito's colours, which stay apart under every common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
WIDTH = 7.0  # inches
_LINE_LETTERS = 100  # about as many letters as fit that width
_KEY_LETTERS = 6  # the width of a legend's key, in letters
SLANTED: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"}  # of ticks
ERROR_BARS: dict[str, Any] = {"linewidth": 0.8, "capsize": 2}


@dataclass(frozen=True)
class ReportItem:
    name: str  # of its files
    title: str
    caption: str
    table: pd.DataFrame | None = None  # None if there is nothing to show
    draw: Draw | None = None
    commands: Sequence[str] = ()  # these queue the runs that it lacks
    latex: Table | None = None  # for LaTeX, in place of `table`
    shown: Table | None = None  # for the page, in place of `table`
    lead: Table | None = None  # its conclusions, which the page shows first

    @classmethod
    def missing(cls, name: str, title: str, grid: CompleteGrid) -> "ReportItem":
        """Return an item that has no runs to show, with the commands that would complete its grid."""
        return cls(
            name, title, "The runs for it are missing, unfinished or infeasible.", commands=commands(grid)
        )


def figure_names(number: str, title: str) -> tuple[str, str]:
    """Return the file name and the heading of one of the paper's figures."""
    return f"figure-{number.lower().replace('.', '').replace(' by ', '-')}", f"Figure {number}. {title}"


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


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def one_axes(canvas: Canvas, height: float = 3.2) -> Axes:
    canvas.set_size_inches(WIDTH, height)
    return canvas.subplots()


def legend_above(axes: Axes) -> None:
    """Put a legend above the axes. It belongs to the figure, since a wide one would squeeze the axes."""
    handles, labels = axes.get_legend_handles_labels()
    columns = len(labels) if sum(len(label) + _KEY_LETTERS for label in labels) <= _LINE_LETTERS else 3
    spacing = {"columnspacing": 1.2, "handlelength": 1.4}
    axes.figure.legend(handles, labels, loc="outside upper center", ncols=columns, **spacing)


def regime_bars(axes: Axes, table: pd.DataFrame) -> None:
    """Draw a bar for each row's `accuracy` and `ci95`, and mark any `mean`, `best` and `worst` source."""
    x = np.arange(len(table))
    colours = ["#999999", *map(colour, range(len(x) - 1))]  # the baseline is grey
    bars = axes.bar(
        x, table["accuracy"], 0.7, color=colours, alpha=0.75, yerr=table.ci95, error_kw=ERROR_BARS
    )
    for bar in bars:  # at the foot, clear of the marks
        axes.text(bar.get_center()[0], 3, f"{bar.get_height():.1f}", ha="center")
    for column, marker, size in (("best", "^", 30), ("mean", "_", 80), ("worst", "v", 30)):
        if column in table:
            label = f"{column} source"
            axes.scatter(x + 0.22, table[column], size, "black", marker=marker, label=label, zorder=3)
    axes.set_xticks(x, table["regime"], **SLANTED)
    axes.set(ylim=(0, 104), ylabel="accuracy, %")
