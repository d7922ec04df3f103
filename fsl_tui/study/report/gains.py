"""The paper's figures of gains: 1c, 4 to 8, and B.14."""

import itertools
from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fsl_tui.core.specs.choices import Regime
from fsl_tui.storage.reading import RunState
from fsl_tui.study.report import drawing
from fsl_tui.study.report.captions import MISSING, commands, coverage, error_bars
from fsl_tui.study.report.exhibit import Exhibit
from fsl_tui.study.results import gain_tables, regimes
from fsl_tui.study.results.budgets import SUPERVISED, Kind, Runs
from fsl_tui.study.results.complete_grids import Selection, select
from fsl_tui.study.results.display_names import dataset_name, learner_names, strategy_name
from fsl_tui.study.results.labels import learner_label, task_label
from fsl_tui.study.results.means import grouped

_REGIMES: dict[str, str] = {Regime.ID_PT: "ID-PT", Regime.OOD_PT: "OOD-PT"}
_MARKERS = "os^vDP*Xph<>"
DELTA = "ΔAcc, points"
_LABELS = {"delta_acc": DELTA, "ida_gain": "gain from IDA, points", "accuracy": "accuracy, %"}
_OWN_NO_PT = (
    "Each network has its own No-PT, so a higher ΔAcc may only mean a weaker baseline.\n"
    "To compare the networks, see Figure 5a by accuracy."
)


def exhibits(runs: Runs) -> Iterator[Exhibit]:
    frozen = [Kind(SUPERVISED)]
    adapted = select(runs, [Kind(SUPERVISED, runs.recipe)], in_domain=True, across=["shot"])
    yield _regimes(runs, select(runs, frozen, in_domain=True, across=["way", "shot"]))
    both = select(runs, frozen, in_domain=True)
    yield _bars(named("4", "ID-PT and supervised OOD-PT"), runs, both, "regime")
    networks, ways = (select(runs, frozen, across=[field]) for field in ("arch", "way"))
    note = _OWN_NO_PT if len({item.key.learner for item in networks.runs}) > 1 else ""
    yield _bars(named("5a", "Supervised OOD-PT by network"), runs, networks, "arch", "source", note=note)
    companion = "figure-5a-accuracy", "Figure 5a by accuracy. Supervised OOD-PT by network"
    yield _bars(companion, runs, networks, "arch", "source", value="accuracy")
    yield _bars(named("5b", "Supervised OOD-PT by way"), runs, ways, "way", "source")
    for number, regime in (("6a", Regime.OOD_PT), ("6b", Regime.ID_PT)):
        yield _bars(
            named(number, f"What IDA adds to {_REGIMES[regime]}"),
            runs,
            adapted,
            "shot",
            value="ida_gain",
            regime=regime,
        )
    yield _sweep(runs)
    yield _strategies("8", "The strategies with IDA", runs, runs.recipe)
    yield _strategies("B.14", "The strategies without IDA", runs, None)


def named(number: str, title: str) -> tuple[str, str]:
    return f"figure-{number.lower().replace('.', '')}", f"Figure {number}. {title}"


def baseline_bars(runs: Runs, pretrained: Sequence[RunState]) -> list[dict[str, object]]:
    """No-PT, and ID-PT if every target has it."""
    found, widths = (
        regimes.over_targets(pretrained, runs.by_key),
        regimes.half_widths(pretrained, runs.by_key),
    )
    bars = [("No-PT", found.no_pt, widths[Regime.NO_PT]), ("ID-PT", found.in_domain, widths[Regime.ID_PT])]
    return [{"regime": name, "accuracy": mean, "ci95": width} for name, mean, width in bars if pd.notna(mean)]


def interval_last(table: pd.DataFrame) -> pd.DataFrame:
    return table[[*table.columns.drop("ci95"), "ci95"]]


def _regimes(runs: Runs, found: Selection) -> Exhibit:
    name, title = named("1c", "No-PT, ID-PT and OOD-PT")
    if not found.runs:
        return Exhibit(name, title, MISSING, commands=commands(found))
    rows, settings = [], grouped(found.runs, lambda item: item.key.setting.shared)
    for setting in sorted(settings, key=lambda setting: (setting.n_way, setting.k_shot)):
        if any(item.key.regime is Regime.OOD_PT for item in settings[setting]):
            own = regimes.over_targets(settings[setting], runs.by_key)
            marks = {"best": own.best_source, "worst": own.worst_source}
            width = regimes.half_widths(settings[setting], runs.by_key)[Regime.OOD_PT]
            bars = baseline_bars(runs, settings[setting])
            bars.append({"regime": "OOD-PT", "accuracy": own.mean_source, "ci95": width, **marks})
            rows += [{"task": task_label(setting), **bar} for bar in bars]
    table = interval_last(pd.DataFrame(rows))

    def draw(figure: Figure) -> None:
        tasks = list(table.groupby("task", sort=False))
        figure.set_size_inches(min(drawing.WIDTH + 3, 1.8 + 2 * len(tasks)), 3.2)
        panels = figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0]
        for axes, (task, own) in zip(panels, tasks, strict=True):
            drawing.regime_bars(axes, own)
            axes.set_xlabel(str(task))
            axes.label_outer()
        drawing.legend_above(panels[0])

    caption = (
        "Supervised, as the mean over targets. The paper's is of Omniglot alone (--target). No-PT is "
        "estimated as Untrained plus No-PT's gain over it on the adapted episodes, so a bar's distance from "
        "it is ΔAcc. The best and the worst source are those of each target and network, by their means "
        "over seeds."
    )
    return Exhibit(
        name, title, f"{caption} {error_bars(found)} {coverage(runs, found)}", table, draw, commands(found)
    )


def _bars(
    names: tuple[str, str],
    runs: Runs,
    found: Selection,
    series: str,
    unit: str = "",
    value: str = "delta_acc",
    regime: Regime | None = None,
    note: str = "",
) -> Exhibit:
    """With a `unit`, runs are first averaged within it. A `note` is in the picture as well as the caption."""
    frame = found.frame[found.frame.regime == regime] if regime else found.frame
    if frame.empty:
        return Exhibit(*names, MISSING, commands=commands(found))
    label, sign = _LABELS[value], "" if value == "accuracy" else "+"
    table = gain_tables.by_target(frame, series, value, unit)
    shown = _REGIMES | {str(learner): runs.label(learner) for learner in runs.learners}
    suffix = f"-{series}" if series in ("way", "shot") else ""
    table[series] = [f"{shown.get(name, name)}{suffix}" for name in table[series]]
    means = gain_tables.over_targets(table, series, "mean")
    spread = "sources" if unit else "the averaged runs"
    remarks = [error_bars(found), *note.splitlines(), coverage(runs, found)]
    caption = (
        f"Mean {label}. Dotted lines are the means over targets. The table's sd is the standard deviation "
        f"over {spread}, which the paper draws. {' '.join(remarks)}"
    )
    printed = {
        runs.label(own): learner_label(name, own in runs.transductive)
        for own, name in learner_names(runs.learners).items()
    }

    def draw(figure: Figure) -> None:
        axes = drawing.one_axes(figure, 3.5 if note else 3.2)
        drawing.grouped_bars(axes, table, "target", series, means, label, sign, printed)
        if note:
            figure.supxlabel(note, fontsize=8)

    return Exhibit(*names, caption, table, draw, commands(found))


def _sweep(runs: Runs) -> Exhibit:
    name, title = named("7", "UCKM by the number of clusters")
    variants = runs.sweep()
    found = whole = select(
        runs, [Kind(v, recipe) for v in variants for recipe in (None, runs.recipe)], across=["shot"]
    )
    if not found.runs:
        found = select(runs, [Kind(variant) for variant in variants], across=["shot"])
    if not found.runs:
        return Exhibit(name, title, MISSING, commands=commands(whole))
    table = gain_tables.by_clusters(found.frame)

    def draw(figure: Figure) -> None:
        axes, shots = drawing.one_axes(figure), sorted(set(table.shot))
        for (ida, shot), own in table.groupby(["ida", "shot"]):
            label = f"{shot}-shot{' with IDA' if ida else ''}"
            colour = drawing.colour(shots.index(shot))
            style = "o-" if ida else "s--"
            axes.errorbar(
                own.clusters, own["mean"], own.ci95, fmt=style, color=colour, label=label, capsize=2
            )
        axes.set(xscale="log", xlabel="clusters", ylabel=DELTA)
        axes.set_xticks(ticks := sorted(set(table.clusters)), map(str, ticks))
        axes.minorticks_off()
        drawing.legend_above(axes)

    caption = "Mean ΔAcc of OOD-PT, over the sources that are feasible at every K."
    caption += f" {error_bars(found)} {coverage(runs, found)}"
    return Exhibit(name, title, caption, table, draw, commands(whole))


def _strategies(number: str, title: str, runs: Runs, recipe: str | None) -> Exhibit:
    name, title = named(number, title)
    found = select(runs, runs.strategies(recipe))
    if not found.runs:
        return Exhibit(name, title, MISSING, commands=commands(found))
    table = gain_tables.by_source(found.frame)
    means = gain_tables.over_targets(table, "strategy", "ΔAcc")
    means_by_target = gain_tables.by_target(found.frame, "strategy", "delta_acc", "source")

    def draw(figure: Figure) -> None:
        rows = {target: row for row, target in enumerate(table.target.unique())}
        markers = dict(zip(sorted(set(table.source)), itertools.cycle(_MARKERS), strict=False))
        axes, strategies = drawing.one_axes(figure, max(3, 1 + 0.6 * len(rows))), table.strategy.unique()
        for n, strategy in enumerate(strategies):
            own, colour = table[table.strategy == strategy], drawing.colour(n)
            mean, offset = means[strategy], 0.18 * (n - (len(strategies) - 1) / 2)
            axes.axvline(
                mean,
                color=colour,
                linestyle=":",
                linewidth=1.8,
                label=f"{strategy_name(strategy)} ({mean:+z.1f})",
            )
            middle = means_by_target[means_by_target.strategy == strategy]
            y = middle.target.map(rows) + offset
            axes.errorbar(
                middle["mean"], y, xerr=middle.ci95, fmt="|", color=colour, linewidth=0.8, capsize=2
            )
            for source, points in own.groupby("source"):
                axes.scatter(
                    points["ΔAcc"], points.target.map(rows) + offset, 16, colour, marker=markers[source]
                )
        axes.set_yticks(list(rows.values()), map(dataset_name, rows))
        axes.set(xlabel=DELTA, ylim=(len(rows) - 0.5, -0.5))
        axes.hlines(
            [row + 0.5 for row in rows.values()], 0, 1, "#dddddd", transform=axes.get_yaxis_transform()
        )
        drawing.legend_above(axes)
        shapes = [Line2D([], [], color="grey", marker=marker, linestyle="") for marker in markers.values()]
        axes.legend(
            shapes, map(dataset_name, markers), title="source", loc="center left", bbox_to_anchor=(1, 0.5)
        )

    caption = (
        "A point is one source's mean ΔAcc, and a dotted line a strategy's mean over targets. "
        f"{error_bars(found, ' of the mean over sources')} {coverage(runs, found)}"
    )
    return Exhibit(name, title, caption, table, draw, commands(found))
