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
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from fsl_tui.study.display import heatmap_table, phrases
from fsl_tui.study.display.network_heatmap import network_scale, network_table, network_task
from fsl_tui.study.display.phrases import dataset_label
from fsl_tui.study.results.accuracy_table import AccuracyTable
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.labels import BEST, INCOMPLETE, SEEN_MARK, TIED, dataset_name
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.short_names import network_name
from fsl_tui.tables.table import TableLayout, mark_of
from fsl_tui.tables.terminal import SCALE_COLOURS, ColourScale

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar in a user's name is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}
_LETTERS_AN_INCH = 16
_COLOURS = LinearSegmentedColormap.from_list("gain", np.array(SCALE_COLOURS) / 255)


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
            draw_heatmap(heatmap, canvas)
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
    rows, margin = heatmap_table.source_rows(heatmap), list(heatmap_table.margin_rows(heatmap))
    width = _width([row.label for row in rows] + [row.label for row in margin], target_names(heatmap))
    lines = _footnote(canvas, width, _legend(heatmap_table.marks(heatmap)), phrases.sentence(heatmap))
    heights = [0.32 * len(rows), 0.19 * len(margin)]
    canvas.set_size_inches(width, 1.1 + sum(heights) + 0.14 * lines)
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


def draw_networks(result: AccuracyTable, canvas: Canvas) -> None:
    """Draw a heatmap of networks by targets."""
    table, scale = network_table(result, for_print=True), network_scale(result)
    layout, axes = TableLayout(table), canvas.subplots()
    names = [texts[0] for texts in layout.texts]
    width = _width(names, layout.headings[1:])
    marks = [f"{BEST} best", f"{TIED} tied with it", f"{INCOMPLETE} incomplete", SEEN_MARK]
    words = [
        [text + mark_of(value) for text, value in zip(*row, strict=True)][1:]
        for row in zip(layout.texts, layout.values, strict=True)
    ]
    used = "".join(chain(*words))
    lines = _footnote(canvas, width, _legend(mark for mark in marks if mark[0] in used))
    canvas.set_size_inches(width, max(2.2, 1.1 + 0.32 * len(names)) + 0.14 * lines)
    shades = np.full((len(names), len(result.columns)), np.nan)
    for (method, task), cell in result.cells.items():
        row, column = result.rows.index(method), result.columns.index(task)
        shades[row, column] = scale.shade(cell.accuracy.mean)
        _write(axes, column, row, words[row][column], "white" if abs(shades[row, column]) > 0.75 else "black")
    _paint(axes, shades, names, layout.headings[1:], scale, "accuracy, %")
    axes.spines[:].set_visible(False)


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
    axes.imshow(shades, cmap=_COLOURS, vmin=-1, vmax=1, aspect="auto")
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(bottom=False, labeltop=True, labelbottom=False)
    axes.set_xticks(range(len(targets)), targets)
    if len(targets) > 1:
        for name in axes.get_xticklabels():
            name.set(rotation=30, ha="left", rotation_mode="anchor")
    axes.set_title("target", fontsize="medium")
    if np.nan_to_num(shades).any():
        steps = np.linspace(scale.centre or -scale.reach, scale.centre + scale.reach, 201)
        colours = ListedColormap(_COLOURS([(1 + scale.shade(step)) / 2 for step in steps]))
        axes.figure.colorbar(ScalarMappable(Normalize(steps[0], steps[-1]), colours), ax=axes, label=label)


def _write(axes: Axes, column: int, row: int, words: str, colour: str) -> None:
    words = words.strip().replace("-", "−")
    axes.text(column, row, words, ha="center", va="center", fontsize=8, color=colour)
