"""The kinds of chart that the figures share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsl_tui.study.results.display_names import dataset_name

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
_BASELINE = "#999999"
WIDTH = 7.0  # inches
_LINE_LETTERS, _KEY_LETTERS = 100, 6  # about as many as fit that width, and as a legend's key takes


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def one_axes(figure: Figure, height: float = 3.2) -> Axes:
    figure.set_size_inches(WIDTH, height)
    return figure.subplots()


def legend_above(axes: Axes) -> None:
    """It belongs to the figure, since one wider than its axes would squeeze them."""
    handles, labels = axes.get_legend_handles_labels()
    columns = len(labels) if sum(len(label) + _KEY_LETTERS for label in labels) <= _LINE_LETTERS else 3
    axes.figure.legend(
        handles, labels, loc="outside upper center", ncols=columns, columnspacing=1.2, handlelength=1.4
    )


def grouped_bars(
    axes: Axes,
    table: pd.DataFrame,
    groups: str,
    series: str,
    means: Mapping[str, float],
    label: str,
    sign: str = "+",
    names: Mapping[str, str] | None = None,
) -> None:
    """`table` has `mean` and `ci95`. A dotted line marks each series' entry in `means`."""
    places = {name: number for number, name in enumerate(table[groups].unique())}
    parts = list(table.groupby(series, sort=False))
    width = 0.8 / len(parts)
    for number, (name, own) in enumerate(parts):
        x = own[groups].map(places) + (number - (len(parts) - 1) / 2) * width
        shown = (names or {}).get(str(name), str(name))
        axes.bar(
            x,
            own["mean"],
            width,
            color=colour(number),
            label=f"{shown} (mean {means[str(name)]:{sign}z.1f})",
            **_errors(own),
        )
        axes.axhline(means[str(name)], color=colour(number), linestyle=":", linewidth=1.2)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_xticks(
        list(places.values()), map(dataset_name, places), rotation=25, ha="right", rotation_mode="anchor"
    )
    axes.set_ylabel(label)
    legend_above(axes)


def _errors(table: pd.DataFrame) -> dict[str, Any]:
    return {"yerr": table["ci95"], "error_kw": {"linewidth": 0.8, "capsize": 2}}


def regime_bars(axes: Axes, table: pd.DataFrame) -> None:
    """A bar for each row's `accuracy` and `ci95`, with marks for any `mean`, `best` and `worst` source."""
    x = np.arange(len(table))
    colours = [_BASELINE, *map(colour, range(len(x) - 1))]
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
    figure: Figure, values: "pd.Series[float]", label: str, groups: Sequence[str] = ()
) -> None:
    axes = one_axes(figure, 0.9 + 0.2 * len(values))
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


def boxes(figure: Figure, samples: Mapping[str, Mapping[str, Sequence[float]]], label: str) -> None:
    """A row for each name, with a box for each of its series."""
    axes = one_axes(figure, 1.0 + min(0.3 * len(samples), 7.5))
    for number, series in enumerate(next(iter(samples.values()))):
        axes.boxplot(
            [own[series] for own in samples.values()],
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
