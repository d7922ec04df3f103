"""The paper's figures of source selection: 9 to 13, and C.15. They show the workspace's calibration."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean, median

import pandas as pd
from matplotlib.figure import Figure as Canvas

from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, FAMILY, PROBE, RANDOM, USUAL, Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.specs.choices import Arch
from fsl_tui.study.advice import calibrations
from fsl_tui.study.report import drawing
from fsl_tui.study.report.gains import bar_table, baseline_bars
from fsl_tui.study.report.items import ReportItem, commands, coverage, error_bars, figure_names
from fsl_tui.study.results.budgets import FROZEN, SUPERVISED, BudgetRuns, Scheme
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.labels import strategy_name
from fsl_tui.study.results.pairing import error_bar
from fsl_tui.study.results.regimes import regimes_over_targets
from fsl_tui.study.results.run_table import Figure, RunTable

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
    caption, needed = "Sources are selected only for the paper's three networks.", []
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
    yield _gaps(
        "12", calibration, methods, f"A family's score is the sum of its standardised descriptors. {about}"
    )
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
    values = values.rename(_label)
    table = values.rename_axis("name").reset_index(name=label)
    draw = partial(drawing.horizontal_bars, values=values, label=label, groups=groups)
    return ReportItem(*_NAMES[number], caption, table, draw)


def _gaps(number: str, calibration: Calibration, methods: list[str], about: str) -> ReportItem:
    """Chart each method's gaps to the best source. The table has their medians and means."""
    samples = [
        (_label(method), {"in-sample": gaps.in_sample, "held out": gaps.held_out})
        for method in methods
        if (gaps := calibration.gaps.get(method))
    ]
    table = pd.DataFrame(
        {"method": label}
        | {
            f"{name}, {fit}": summarise(values)
            for fit, values in fits.items()
            for name, summarise in (("median", median), ("mean", fmean))
        }
        for label, fits in samples
    )
    caption = f"Held out means that the fit used no pair that includes the target. {about}"
    draw = partial(drawing.boxes, samples=dict(samples), label="gap to the best source, points")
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
        if (accuracy := _picked_accuracy(runs, picks)) is None:
            caption = "The calibration is of other targets or sources than the finished runs."
            return ReportItem(
                *_NAMES[number], caption, commands=[*commands(grid), _calibrate_command(budget)]
            )
        picked, sources = (
            runs.where(lambda key: str(key.source) in picks[str(key.target)]),
            regimes_over_targets(runs),
        )
        rows.append(
            {"regime": f"OOD-PT, {scheme.variant}", "accuracy": accuracy}
            | {"ci95": error_bar(picked, Figure.ACCURACY.of)}
            | {"mean": sources.mean_source, "best": sources.best_source, "worst": sources.worst_source}
        )
    table = bar_table(rows)

    def draw(canvas: Canvas) -> None:
        printed = {f"OOD-PT, {s.variant}": f"OOD-PT, {strategy_name(s.variant)}" for s in schemes}
        drawing.regime_bars(axes := drawing.one_axes(canvas), table.replace({"regime": printed}))
        drawing.legend_above(axes)

    caption = (
        "Means over targets. An OOD-PT bar is for the source that the factor chose with the target held out."
    )
    if not recipe:
        caption += " No-PT is estimated as Untrained plus No-PT's gain over it on the adapted episodes."
    return ReportItem(
        *_NAMES[number], f"{caption} {error_bars(grid)} {coverage(grid)}", table, draw, commands(grid)
    )


def _picked_accuracy(runs: RunTable, picks: Mapping[str, Sequence[str]]) -> float | None:
    """Return the mean accuracy with each target's sources in `picks`, or None if one wasn't run."""
    cells = runs.by(lambda key: (str(key.target), str(key.source)))
    targets = {target for target, _ in cells}
    if not all(picks.get(target) and all((target, s) in cells for s in picks[target]) for target in targets):
        return None
    return fmean(fmean(cells[target, source].accuracy() for source in picks[target]) for target in targets)
