"""Each grid's heatmap in a report: as a picture, as a table of its cells, and as a grid for LaTeX."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Rectangle

from fsl_tui.core.quantities import count
from fsl_tui.core.specs.study_files import command
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import State
from fsl_tui.study.display import heatmap_table, phrases
from fsl_tui.study.display.phrases import dataset_label, heatmap_title, state_text
from fsl_tui.study.report.items import ReportItem
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import dataset_name, interval_meaning, machine_notes, network_name
from fsl_tui.tables.table import Cell, Column, Table, figure_columns
from fsl_tui.tables.terminal import SCALE_COLOURS

_MOST_NAME_LENGTH = 200
_LETTERS_AN_INCH = 16
_COLOURS = LinearSegmentedColormap.from_list("gain", np.array(SCALE_COLOURS) / 255)


def items(heatmaps: Iterable[Heatmap]) -> Iterator[ReportItem]:
    taken: Counter[str] = Counter()
    for heatmap in heatmaps:
        taken[name := _file_name(heatmap.grid)] += 1
        yield _item(heatmap, name if taken[name] == 1 else f"{name}-{taken[name]}")


def _file_name(grid: Grid) -> str:
    """Return a name that is safe on every file system. Two grids may get the same name."""
    variant, ida = str(grid.variant).replace("=", ""), f"ida {grid.ida_recipe}" * grid.ida
    words = f"heatmap {grid.arch} {grid.setting.n_way}way{grid.setting.k_shot}shot {variant} {ida}"
    return "-".join(re.findall("[a-z0-9_]+", words.lower()))[:_MOST_NAME_LENGTH]


def _item(heatmap: Heatmap, name: str) -> ReportItem:
    grid, setting = heatmap.grid, heatmap.grid.setting
    seeds = max(column.seeds for column in heatmap.columns.values())
    episodes = setting.adapt_episodes if grid.ida else setting.test_episodes
    caption = (
        f"{phrases.sentence(heatmap)} A cell is ΔAcc, the mean over {count(episodes, 'episode')} and "
        f"{count(seeds, 'seed')}, with No-PT on {count(setting.adapt_episodes, 'episode')}. It is grey if "
        "its 95% interval, which the table has, includes zero. A tied source isn't clearly worse than the "
        "best. In LaTeX, the best and its ties are bold and ID-PT is in brackets. Numbers with % are "
        f"accuracies on the same episodes. {interval_meaning([seeds])}"
    )
    references = (row for column in heatmap.columns.values() for row in column.published.values())
    overlaps = dict.fromkeys(row.overlap for row in references if row.overlap)
    caption = " ".join([caption, *overlaps, *machine_notes(heatmap.machines)])
    lacking = [
        place
        for place, cell in heatmap.cells.items()
        if cell.state is not State.INFEASIBLE and (cell.value is None or heatmap.lacks_seeds(*place))
    ]
    sources, targets = (list(dict.fromkeys(place[n] for place in lacking)) for n in (0, 1))
    seed_numbers = {run.key.seed for cell in heatmap.cells.values() for run in cell.runs}
    commands = [command(grid.study(targets, sources, seed_numbers))] if lacking else []
    title, draw = heatmap_title(heatmap), partial(_draw, heatmap)
    return ReportItem(name, title, caption, _table(heatmap), draw, commands, _latex_grid(heatmap))


def _latex_grid(heatmap: Heatmap) -> Table:
    """Return a table of sources by targets, followed by the rows that are under the picture."""

    def latex_cell(source: str, target: str) -> Cell:
        cell, column = heatmap.cells.get((source, target)), heatmap.columns[target]
        if cell is None or cell.value is None:
            return Cell("" if cell is None else state_text(cell.state, 20).plain.strip())
        text = heatmap_table.figure_text(heatmap, cell.value.mean).replace("-", "−")
        text += "" if cell.value.ci95 is None else f" ± {cell.value.ci95:.1f}"
        text = "~" * heatmap.lacks_seeds(source, target) + (f"[{text}]" if cell.in_domain else text)
        return Cell(text, bold=source in (column.best_source, *column.tied))

    targets = heatmap.targets
    rows = [
        [Cell(dataset_name(row.label)), *(latex_cell(row.sources[target], target) for target in targets)]
        for row in heatmap_table.source_rows(heatmap)
    ]
    below = [
        [Cell(network_name(row.label.strip())), *(Cell(_plain(cell.plain)) for cell in row.cells)]
        for row in heatmap_table.margin_rows(heatmap)
    ]
    columns = [Column("Source"), *figure_columns(*_target_names(heatmap))]
    return Table(columns, rows + below, rules=[len(rows)])


def _target_names(heatmap: Heatmap) -> list[str]:
    return [dataset_name(dataset_label(heatmap, target)) for target in heatmap.targets]


def _plain(figure: str) -> str:
    """Return a figure of the terminal's heatmap without its padding, and with a proper minus sign."""
    return re.sub(r"-(?=\d)", "−", figure.strip().removeprefix("·"))


def _table(heatmap: Heatmap) -> pd.DataFrame:
    rows = []
    for (source, target), cell in heatmap.cells.items():
        value, column = cell.value, heatmap.columns[target]
        rank = "best" if source == column.best_source else "tied" if source in column.tied else None
        rows.append(
            {
                "source": dataset_label(heatmap, source),
                "target": dataset_label(heatmap, target),
                "state": str(cell.state),
                "ΔAcc": value and value.mean,
                "± 95%": value and value.ci95,
                "SD over seeds": value and value.seed_sd,
                "seeds": value.seeds if value else 0,
                "accuracy": cell.accuracy,
                "rank": rank,
            }
        )
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _draw(heatmap: Heatmap, canvas: Canvas) -> None:
    rows, margin = heatmap_table.source_rows(heatmap), list(heatmap_table.margin_rows(heatmap))
    width = max(4.4, 2.6 + 0.62 * len(heatmap.targets))
    marks = "   ".join(mark.replace(" ", "\N{NO-BREAK SPACE}") for mark in heatmap_table.marks(heatmap))
    footnote = [
        line
        for words in (marks, phrases.sentence(heatmap))
        for line in textwrap.wrap(words, int(_LETTERS_AN_INCH * width), break_on_hyphens=False)
    ]
    heights = [0.32 * len(rows), 0.19 * len(margin)]
    canvas.set_size_inches(width, 1.1 + sum(heights) + 0.14 * len(footnote))
    above, below = canvas.subplots(2, sharex=True, height_ratios=heights)
    _draw_cells(heatmap, above)
    for row, margin_row in enumerate(margin):
        for column, text in enumerate(margin_row.cells):
            _write(below, column, row, text.plain, "black" if margin_row.meaning else "#555555")
    below.tick_params(length=0, labelbottom=False)
    below.set_yticks(range(len(margin)), [network_name(row.label.strip()) for row in margin])
    below.set_ylim(len(margin) - 0.5, -0.5)
    for axes in (above, below):
        axes.spines[:].set_visible(False)
    canvas.supxlabel("\n".join(footnote), x=0.01, ha="left", fontsize=8)


def _draw_cells(heatmap: Heatmap, axes: Axes) -> None:
    """Draw the coloured cells with their labels, and a colour bar unless all of them are neutral."""
    rows, scale = heatmap_table.source_rows(heatmap), heatmap_table.colour_scale(heatmap)
    targets = heatmap.targets
    shades = np.full((len(rows), len(targets)), np.nan)
    row_of = {place: number for number, row in enumerate(rows) for place in row.places}
    for (source, target), cell in heatmap.cells.items():
        row, column = row_of[source, target], targets.index(target)
        if cell.value:
            shades[row, column] = 0 if heatmap.may_be_zero(source, target) else scale.shade(cell.value.mean)
        words = heatmap_table.cell_text(heatmap, source, target, scale, 9).plain
        _write(axes, column, row, words, "white" if abs(shades[row, column]) > 0.75 else "black")
        if cell.in_domain and cell.value:
            axes.add_patch(Rectangle((column - 0.47, row - 0.45), 0.94, 0.9, fill=False, linewidth=1.1))
    axes.imshow(shades, cmap=_COLOURS, vmin=-1, vmax=1, aspect="auto")
    axes.set_yticks(range(len(rows)), [dataset_name(row.label) for row in rows])
    axes.set_ylabel("source")
    axes.tick_params(bottom=False, labeltop=True)
    axes.set_xticks(range(len(targets)), _target_names(heatmap))
    if len(targets) > 1:
        for label in axes.get_xticklabels():
            label.set(rotation=30, ha="left", rotation_mode="anchor")
    axes.set_title("target", fontsize="medium")
    if np.nan_to_num(shades).any():
        steps = np.linspace(-scale.reach, scale.reach, 201)
        colours = ListedColormap(_COLOURS([(1 + scale.shade(step)) / 2 for step in steps]))
        bar = ScalarMappable(Normalize(-scale.reach, scale.reach), colours)
        axes.figure.colorbar(bar, ax=axes, label="ΔAcc, points")


def _write(axes: Axes, column: int, row: int, words: str, colour: str) -> None:
    words = words.strip().replace("-", "−")
    axes.text(column, row, words, ha="center", va="center", fontsize=8, color=colour)
