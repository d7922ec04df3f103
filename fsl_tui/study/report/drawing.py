"""The kinds of chart that the figures share, and their style."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from fsl_tui.study.results.labels import dataset_name

# Okabe and Ito's colours, which stay apart under every common colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a dollar in a user's name is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
}
_BASELINE_COLOUR = "#999999"
WIDTH = 7.0  # inches
_LINE_LETTERS = 100  # about as many letters as fit that width
_KEY_LETTERS = 6  # the width of a legend's key, in letters


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def one_axes(canvas: Canvas, height: float = 3.2) -> Axes:
    canvas.set_size_inches(WIDTH, height)
    return canvas.subplots()


def legend_above(axes: Axes) -> None:
    """Put a legend above the axes. It belongs to the figure, since a wide one would squeeze the axes."""
    handles, labels = axes.get_legend_handles_labels()
    columns = len(labels) if sum(len(label) + _KEY_LETTERS for label in labels) <= _LINE_LETTERS else 3
    axes.figure.legend(
        handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2, handlelength=1.4
    )


def bars_by_target(
    axes: Axes, table: pd.DataFrame, series: str, means: Mapping[str, float], legend: Mapping[str, str]
) -> None:
    """Draw a group of bars for each target, and a dotted line at each series' value in `means`.

    `table` has the columns `target`, `mean` and `ci95`, and the one that `series` names.
    """
    places = {target: number for number, target in enumerate(table.target.unique())}
    width = 0.8 / len(means)
    for number, (name, mean) in enumerate(means.items()):
        bars = table[table[series] == name]
        x = bars.target.map(places) + (number - (len(means) - 1) / 2) * width
        axes.bar(x, bars["mean"], width, color=colour(number), label=legend[name], **_errors(bars))
        axes.axhline(mean, color=colour(number), linestyle=":", linewidth=1.2)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(
        list(places.values()), map(dataset_name, places), rotation=25, ha="right", rotation_mode="anchor"
    )
    legend_above(axes)


def _errors(table: pd.DataFrame) -> dict[str, Any]:
    return {"yerr": table["ci95"], "error_kw": {"linewidth": 0.8, "capsize": 2}}


def regime_bars(axes: Axes, table: pd.DataFrame) -> None:
    """Draw a bar for each row's `accuracy` and `ci95`, and mark any `mean`, `best` and `worst` source."""
    x = np.arange(len(table))
    colours = [_BASELINE_COLOUR, *map(colour, range(len(x) - 1))]
    bars = axes.bar(x, table["accuracy"], 0.7, color=colours, alpha=0.75, **_errors(table))
    for bar in bars:  # at the foot, clear of the marks
        axes.text(bar.get_center()[0], 3, f"{bar.get_height():.1f}", ha="center")
    for column, marker, size in (("best", "^", 30), ("mean", "_", 80), ("worst", "v", 30)):
        if column in table:
            axes.scatter(
                x + 0.22, table[column], size, "black", marker=marker, label=f"{column} source", zorder=3
            )
    axes.set_xticks(x, table["regime"], rotation=25, ha="right", rotation_mode="anchor")
    axes.set_ylim(0, 104)
    axes.set_ylabel("accuracy, %")


def horizontal_bars(
    canvas: Canvas, values: "pd.Series[float]", label: str, groups: Sequence[str] = ()
) -> None:
    """Draw a bar for each value. `groups` names each value's group, which gives it a colour."""
    axes = one_axes(canvas, 0.9 + 0.2 * len(values))
    for number, group in enumerate(dict.fromkeys(groups or [""])):
        rows = [n for n in range(len(values)) if not groups or groups[n] == group]
        bars = axes.barh(rows, values.iloc[rows], color=colour(number), label=group)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_yticks(range(len(values)), values.index)
    axes.set_ylim(len(values) - 0.4, -0.6)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.margins(x=0.12)
    axes.set_xlabel(label)
    if groups:
        legend_above(axes)


def boxes(canvas: Canvas, samples: Mapping[str, Mapping[str, Sequence[float]]], label: str) -> None:
    """Draw a row for each name, with a box plot for each of its two series."""
    axes = one_axes(canvas, 1.0 + min(0.3 * len(samples), 7.5))
    for number, series in enumerate(next(iter(samples.values()))):
        axes.boxplot(
            [row[series] for row in samples.values()],
            positions=np.arange(len(samples)) + 0.36 * (number - 0.5),
            widths=0.3,
            orientation="horizontal",
            patch_artist=True,
            label=series,
            boxprops={"facecolor": colour(number), "linewidth": 0.6},
            medianprops={"color": "black"},
            whiskerprops={"linewidth": 0.6},
            flierprops={"markersize": 2},
        )
    axes.set_yticks(range(len(samples)), list(samples))
    axes.set_ylim(len(samples) - 0.4, -0.6)
    axes.set_xlabel(label)
    legend_above(axes)
