"""Heatmaps as matplotlib figures, for the report and for notebooks. Nothing here uses pyplot."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from numpy.typing import NDArray

from fsl_tui.study.display import phrases
from fsl_tui.study.display.heatmap_cells import cell_look, colour_scale, marks, source_rows
from fsl_tui.study.display.heatmap_margin import margin_rows
from fsl_tui.study.display.heatmap_order import arranged
from fsl_tui.study.display.network_heatmap import network_scale, network_table, network_task
from fsl_tui.study.display.phrases import dataset_label
from fsl_tui.study.results.accuracy_table import AccuracyTable
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import INCOMPLETE, SEEN_MARK, dataset_name
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.short_names import network_name
from fsl_tui.tables.table import TableLayout
from fsl_tui.tables.terminal import ColourScale

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar in a user's name is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}
_LETTERS_AN_INCH = 16
_FAINT = "#505050"


class NotebookFigure(Canvas):
    """A figure that Jupyter shows by itself. A plain one needs pyplot to have started its inline backend."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(STYLE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=120)
        return picture.getvalue()


def notebook_figure(heatmap: Heatmap | AccuracyTable) -> Canvas:
    """Return the report's picture of a heatmap, with a title."""
    with matplotlib.rc_context(STYLE):
        canvas = NotebookFigure(layout="constrained")
        if isinstance(heatmap, Heatmap):
            draw_heatmap(arranged(heatmap), canvas)
            title = f"{heatmap.caption}\n{phrases.heatmap_title(heatmap)}"
        else:
            draw_networks(heatmap, canvas)
            title = f"Accuracy, in percent\n{network_task(heatmap)}"
        canvas.suptitle(title, fontsize="medium", wrap=True)
        canvas.set_figheight(canvas.get_figheight() + 0.45)
    return canvas


def target_names(heatmap: Heatmap) -> list[str]:
    return [dataset_name(dataset_label(heatmap, target)) for target in heatmap.targets]


def draw_heatmap(heatmap: Heatmap, canvas: Canvas) -> None:
    """Draw a heatmap of sources by targets, with the rows that belong under it."""
    rows, margin = source_rows(heatmap), list(margin_rows(heatmap))
    width = _width([row.label for row in rows] + [row.label for row in margin], target_names(heatmap))
    no_pt = (f"{row.label}: {row.meaning}." for row in margin if row.label == "No-PT")
    lines = _footnote(canvas, width, _legend(mark.plain for mark in marks(heatmap)), *no_pt)
    heights = [0.32 * len(rows), 0.19 * len(margin)]
    canvas.set_size_inches(width, 1.1 + sum(heights) + 0.14 * lines)
    above, below = canvas.subplots(2, sharex=True, height_ratios=heights)
    _draw_cells(heatmap, above)
    for row, margin_row in enumerate(margin):
        for column, text in enumerate(margin_row.cells):
            _write(
                below,
                column,
                row,
                text.plain,
                _FAINT if text.style == "dim" else "black",
                text.style == "bold",
            )
    below.tick_params(length=0, labelbottom=False)
    below.set_yticks(range(len(margin)), [network_name(row.label) for row in margin])
    below.set_ylim(len(margin) - 0.5, -0.5)
    below.spines[:].set_visible(False)


def draw_networks(result: AccuracyTable, canvas: Canvas) -> None:
    """Draw a heatmap of networks by targets. The best is bold, and its ties are underlined."""
    layout, scale = TableLayout(network_table(result, for_print=True)), network_scale(result)
    names, axes = [texts[0] for texts in layout.texts], canvas.subplots()
    width, used = _width(names, layout.headings[1:]), "".join(chain(*(row[1:] for row in layout.texts)))
    lines = _footnote(
        canvas, width, _legend(m for m in (f"{INCOMPLETE} incomplete", SEEN_MARK) if m[0] in used)
    )
    canvas.set_size_inches(width, max(2.2, 1.1 + 0.32 * len(names)) + 0.14 * lines)
    shades = np.full((len(names), len(result.columns)), np.nan)
    for (method, task), cell in result.cells.items():
        row, column = result.rows.index(method), result.columns.index(task)
        shades[row, column] = shade = scale.shade(cell.accuracy.mean)
        ink = scale.colours(shade)[0]
        _write(axes, column, row, layout.texts[row][column + 1], ink, cell.best)
        if cell.tied:
            axes.hlines(row + 0.2, column - 0.25, column + 0.25, ink, linewidth=0.6)
    _paint(axes, shades, names, layout.headings[1:], scale, "accuracy, %")


def _width(rows: Sequence[str], targets: Sequence[str]) -> float:
    """Return a figure's width in inches. The rows' names and the last slanted name stand beside the cells."""
    letters = max(map(len, rows)) + max(0, len(targets[-1]) - 4)
    return max(4.4, 1.4 + letters / _LETTERS_AN_INCH + 0.62 * len(targets))


def _legend(marks: Iterable[str]) -> str:
    return "   ".join(mark.replace(" ", "\N{NO-BREAK SPACE}") for mark in marks)


def _footnote(canvas: Canvas, width: float, *paragraphs: str) -> int:
    """Write paragraphs under a figure that is `width` inches wide. Return their number of lines."""
    letters = int(_LETTERS_AN_INCH * width)
    lines = [line for words in paragraphs for line in textwrap.wrap(words, letters, break_on_hyphens=False)]
    canvas.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8)
    return len(lines)


def _draw_cells(heatmap: Heatmap, axes: Axes) -> None:
    rows, scale, targets = source_rows(heatmap), colour_scale(heatmap), heatmap.targets
    shades = np.full((len(rows), len(targets)), np.nan)
    row_of = {place: number for number, row in enumerate(rows) for place in row.places}
    for (source, target), cell in heatmap.cells.items():
        row, column = row_of[source, target], targets.index(target)
        if cell.value is None:
            _write(axes, column, row, phrases.state_text(cell.state, 9).plain, _FAINT)
            continue
        look = cell_look(heatmap, source, target, scale)
        shades[row, column] = look.shade
        _write(
            axes, column, row, look.words, _FAINT if look.faint else scale.colours(look.shade)[0], look.bold
        )
    sources = [dataset_name(row.label) for row in rows]
    label = "ΔAcc, points" if heatmap.figure is Figure.DELTA else heatmap.caption
    _paint(axes, shades, sources, target_names(heatmap), scale, label)
    axes.set_ylabel("source")


def _paint(
    axes: Axes,
    shades: NDArray[np.float64],
    rows: Sequence[str],
    targets: Sequence[str],
    scale: ColourScale,
    label: str,
) -> None:
    """Colour the cells, name their rows and columns, and add a colour bar unless all of them are neutral."""
    palette = ListedColormap([scale.colours(shade)[1] for shade in np.linspace(-1, 1, 201)])
    edges = (np.arange(length + 1) - 0.5 for length in shades.shape[::-1])
    axes.pcolormesh(*edges, shades, cmap=palette, vmin=-1, vmax=1, edgecolors="white", linewidth=1)
    axes.set(xlim=(-0.5, len(targets) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_xticks(range(len(targets)), targets)
    if len(targets) > 1:
        for name in axes.get_xticklabels():
            name.set(rotation=30, ha="left", rotation_mode="anchor")
    axes.set_title("target", fontsize="medium")
    if np.nan_to_num(shades).any():
        steps = np.linspace(scale.centre or -scale.reach, scale.centre + scale.reach, 201)
        colours = ListedColormap([scale.colours(scale.shade(step))[1] for step in steps])
        axes.figure.colorbar(ScalarMappable(Normalize(steps[0], steps[-1]), colours), ax=axes, label=label)


def _write(axes: Axes, column: int, row: int, words: str, colour: str, bold: bool = False) -> None:
    words, weight = words.strip().replace("-", "−"), "bold" if bold else "normal"
    axes.text(column, row, words, ha="center", va="center", fontsize=8, color=colour, weight=weight)
