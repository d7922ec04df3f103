"""The paper's figures of source selection: 9 to 13, and C.15. They show the workspace's calibration."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median

import numpy as np
import pandas as pd
from matplotlib.figure import Figure as Canvas

from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, FAMILY, PROBE, RANDOM, USUAL, Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.specs.choices import Arch
from fsl_tui.study.advice import calibrations
from fsl_tui.study.report.gains import baseline_bars, sources_bar
from fsl_tui.study.report.items import (
    ReportItem,
    colour,
    commands,
    coverage,
    error_bars,
    figure_names,
    legend_above,
    one_axes,
    regime_bars,
)
from fsl_tui.study.results.budgets import FROZEN, SUPERVISED, BudgetRuns, Scheme
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.labels import strategy_name
from fsl_tui.study.results.run_table import Figure, error_bar

_TITLES = {
    "9": "Each descriptor's correlation with the gain",
    "10": "Each factor's correlation with the gain",
    "11": "The families' shares of the best factor",
    "12": "Gap to the best source, by family",
    "13a": "Accuracy with the selected source, without IDA",
    "13b": "Accuracy with the selected source, with IDA",
    "C.15": "Gap to the best source, by descriptor and factor",
}
_NAMES = {number: figure_names(number, title) for number, title in _TITLES.items()}
_METHODS = {FACTOR: "best factor", "factor 1": "best factor", USUAL: "best source on average"}
_SPELLINGS = {"dino": "DINOv2", "giqa": "GIQA", "qs": "QS", "ds": "DS"}


def items(budget: BudgetRuns, saved: Sequence[Calibration]) -> Iterator[ReportItem]:
    archs = set(map(str, budget.learners))
    if usable := [c for c in saved if c.setting.budget == budget.setting.budget and c.arch in archs]:
        yield from _figures(budget, calibrations.fullest(usable))
        return
    caption, needed = "These figures are only for the paper's three networks.", []
    if budget.learners[0].is_papers:
        caption = "It needs a calibration at this budget, which takes five datasets or more."
        needed = [*commands(select(budget, [FROZEN])), _calibrate_command(budget)]
    yield from (ReportItem(*names, caption, commands=needed) for names in _NAMES.values())


def _figures(budget: BudgetRuns, calibration: Calibration) -> Iterator[ReportItem]:
    about = (
        f"From the calibration on {calibration.case}, {count(calibration.draws, 'support set')} each. A gain "
        f"is over {count(calibration.setting.test_episodes, 'test episode')} of the support set's seed, "
        "without IDA."
    )
    correlations, factor = calibration.correlations, calibration.factor
    families = [_label(DESCRIPTORS[name].family) for name in correlations]
    yield _bars("9", 100 * pd.Series(correlations), "Pearson's r, %", about, families)

    strengths = pd.Series({f"factor {number}": 100 * r for number, r in enumerate(factor.correlations, 1)})
    yield _bars("10", strengths, "|Pearson's r|, %", f"In-sample; rotation: {factor.rotation}. {about}")

    loadings = pd.Series({name: abs(term.loading) for name, term in factor.terms.items()})
    shares = loadings.groupby(lambda name: str(DESCRIPTORS[name].family)).sum().sort_values(ascending=False)
    yield _bars("11", 100 * shares / shares.sum(), "share of the absolute loadings, %", about)

    methods = [FACTOR, *(name for name in calibration.gaps if name.startswith(FAMILY)), PROBE, USUAL, RANDOM]
    caption = f"A family's score is the sum of its standardised descriptors. {about}"
    yield _gaps("12", calibration, methods, caption)
    yield _selected("13a", budget, calibration, None)
    yield _selected("13b", budget, calibration, budget.recipe)
    methods = [*(name for name in calibration.gaps if name.startswith(FACTOR)), *correlations, RANDOM]
    yield _gaps("C.15", calibration, methods, about)


def _calibrate_command(budget: BudgetRuns) -> str:
    archs = list(map(str, budget.learners))
    return "fsl-tui calibrate" if Arch.PROTO in archs else f"fsl-tui calibrate --arch {archs[0]}"


def _label(name: str) -> str:
    """Return a method's, family's or descriptor's name as a paper would print it."""
    name = name.removeprefix(f"{FAMILY} ")
    return _METHODS.get(name) or " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def _bars(
    number: str, values: "pd.Series[float]", label: str, caption: str, groups: Sequence[str] = ()
) -> ReportItem:
    """Chart a bar for each value. `groups` names each value's group, which gives it a colour."""
    values = values.rename(_label)

    def draw(canvas: Canvas) -> None:
        axes = one_axes(canvas, 0.9 + 0.2 * len(values))
        for shade, group in enumerate(dict.fromkeys(groups or [""])):
            rows = [n for n in range(len(values)) if not groups or groups[n] == group]
            bars = axes.barh(rows, values.iloc[rows], color=colour(shade), label=group)
            axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
        axes.set_yticks(range(len(values)), values.index)
        axes.set(ylim=(len(values) - 0.4, -0.6), xlabel=label)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.margins(x=0.12)
        if groups:
            legend_above(axes)

    return ReportItem(*_NAMES[number], caption, values.rename_axis("name").reset_index(name=label), draw)


def _gaps(number: str, calibration: Calibration, methods: list[str], about: str) -> ReportItem:
    """Chart each method's gaps to the best source as box plots. The table has their medians and means."""
    gaps = {_label(method): calibration.gaps[method] for method in methods if method in calibration.gaps}
    fits = {
        "in-sample": [g.in_sample for g in gaps.values()],
        "held out": [g.held_out for g in gaps.values()],
    }
    table = pd.DataFrame({"method": list(gaps)})
    for fit, samples in fits.items():
        table[f"median, {fit}"], table[f"mean, {fit}"] = list(map(median, samples)), list(map(fmean, samples))

    def draw(canvas: Canvas) -> None:
        axes = one_axes(canvas, 1.0 + min(0.3 * len(gaps), 7.5))
        for n, (fit, samples) in enumerate(fits.items()):
            axes.boxplot(
                samples,
                positions=np.arange(len(gaps)) + 0.36 * (n - 0.5),
                widths=0.3,
                orientation="horizontal",
                patch_artist=True,
                label=fit,
                boxprops={"facecolor": colour(n), "linewidth": 0.6},
                medianprops={"color": "black"},
                whiskerprops={"linewidth": 0.6},
                flierprops={"markersize": 2},
            )
        axes.set_yticks(range(len(gaps)), list(gaps))
        axes.set(ylim=(len(gaps) - 0.4, -0.6), xlabel="gap to the best source, points")
        legend_above(axes)

    caption = f"Held out means that the fit used no pair that includes the target. {about}"
    return ReportItem(*_NAMES[number], caption, table, draw)


def _selected(number: str, budget: BudgetRuns, calibration: Calibration, recipe: str | None) -> ReportItem:
    """Chart each strategy's accuracy with the sources that the calibration picked, beside the baselines."""
    schemes, picks = budget.strategies(recipe), calibration.picks
    grid = select(budget, schemes, in_domain=True)
    if not grid.runs:
        return ReportItem.missing(*_NAMES[number], grid)
    rows = baseline_bars(Scheme(SUPERVISED, recipe).select(grid.runs))
    for scheme in schemes:
        runs = scheme.select(grid.ood)
        cells = runs.by(lambda key: (str(key.target), str(key.source)))
        targets = map(str, runs.values("target"))
        chosen = [[cells.get((target, source)) for source in picks.get(target, ())] for target in targets]
        if not all(draws and all(draws) for draws in chosen):
            caption = "The calibration is of other targets or sources than the finished runs."
            return ReportItem(
                *_NAMES[number], caption, commands=[*commands(grid), _calibrate_command(budget)]
            )
        accuracy = fmean(fmean(cell.accuracy() for cell in draws if cell) for draws in chosen)
        picked = runs.where(lambda key: str(key.source) in picks[str(key.target)])
        bar = {"regime": f"OOD-PT, {scheme.variant}", "accuracy": accuracy}
        rows.append(sources_bar(runs) | bar | {"ci95": error_bar(picked, Figure.ACCURACY.of)})
    table = pd.DataFrame(rows, columns=["regime", "accuracy", "mean", "best", "worst", "ci95"])

    def draw(canvas: Canvas) -> None:
        printed = {f"OOD-PT, {s.variant}": f"OOD-PT, {strategy_name(s.variant)}" for s in schemes}
        regime_bars(axes := one_axes(canvas), table.replace({"regime": printed}))
        legend_above(axes)

    caption = (
        "Means over targets. An OOD-PT bar is for the source that the factor chose with the target held out."
    )
    if not recipe:
        caption += " No-PT is estimated for all test episodes from the adapted ones."
    caption += f" {error_bars(grid)} {coverage(grid)}"
    return ReportItem(*_NAMES[number], caption, table, draw, commands(grid))
