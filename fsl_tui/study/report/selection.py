"""The paper's figures of source selection: 9 to 13, and C.15. They draw the workspace's own calibration."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, FAMILY, PROBE, RANDOM, USUAL, Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.core.specs.choices import Arch, Regime
from fsl_tui.study.advice import calibrations
from fsl_tui.study.report import drawing
from fsl_tui.study.report.captions import MISSING, commands, coverage, error_bars
from fsl_tui.study.report.exhibit import Exhibit
from fsl_tui.study.report.gains import baseline_bars, interval_last, named
from fsl_tui.study.results import calibration_tables, regimes, sources
from fsl_tui.study.results.budgets import SUPERVISED, Kind, Runs
from fsl_tui.study.results.complete_grids import select
from fsl_tui.study.results.display_names import strategy_name
from fsl_tui.study.results.means import half_width, own_accuracy

_TITLES = {
    "9": "Each descriptor's correlation with the gain",
    "10": "Each factor's correlation with the gain",
    "11": "The families' shares of the best factor",
    "12": "Gap to the best source, by family",
    "13a": "Accuracy with the selected source, without IDA",
    "13b": "Accuracy with the selected source, with IDA",
    "C.15": "Gap to the best source, by descriptor and factor",
}
_METHODS = {FACTOR: "best factor", "factor 1": "best factor", USUAL: "best source on average"}
_SPELLINGS = {"dino": "DINOv2", "giqa": "GIQA", "qs": "QS", "ds": "DS"}


def exhibits(runs: Runs, saved: Sequence[Calibration]) -> Iterator[Exhibit]:
    archs = set(map(str, runs.learners))
    own = [c for c in saved if c.setting.budget == runs.setting.budget and c.arch in archs]
    if not own:
        caption, needed = "Sources are selected only for the paper's three networks.", []
        if runs.learners[0].is_papers:
            caption = "It needs a calibration at this budget, which takes five datasets or more."
            needed = [*commands(select(runs, [Kind(SUPERVISED)])), _calibrate(runs)]
        yield from (Exhibit(*named(n, title), caption, commands=needed) for n, title in _TITLES.items())
        return
    c = calibrations.fullest(own)
    about = (
        f"From the calibration on {c.case}, {count(c.draws, 'support set')} each. A gain is over "
        f"{count(c.setting.test_episodes, 'test episode')} of the support set's seed, without IDA."
    )
    families = [_label(DESCRIPTORS[name].family) for name in c.correlations]
    yield _bars("9", 100 * pd.Series(c.correlations), "Pearson's r, %", about, families)
    strengths = {f"factor {n}": 100 * r for n, r in enumerate(c.factor.correlations, 1)}
    yield _bars(
        "10", pd.Series(strengths), "|Pearson's r|, %", f"In-sample; rotation: {c.factor.rotation}. {about}"
    )
    yield _bars("11", calibration_tables.family_shares(c), "share of the absolute loadings, %", about)
    methods = [FACTOR, *(m for m in c.gaps if m.startswith(FAMILY)), PROBE, USUAL, RANDOM]
    yield _gaps("12", c, methods, f"A family's score is the sum of its standardised descriptors. {about}")
    yield _selected("13a", runs, c, None)
    yield _selected("13b", runs, c, runs.recipe)
    yield _gaps("C.15", c, [*(m for m in c.gaps if m.startswith(FACTOR)), *c.correlations, RANDOM], about)


def _calibrate(runs: Runs) -> str:
    archs = list(map(str, runs.learners))
    return "fsl-tui calibrate" + f" --arch {archs[0]}" * (Arch.PROTO not in archs)


def _label(name: str) -> str:
    """A method's, family's or descriptor's name as a paper would print it."""
    name = name.removeprefix(f"{FAMILY} ")
    return _METHODS.get(name) or " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def _bars(
    number: str, values: "pd.Series[float]", label: str, about: str, groups: Sequence[str] = ()
) -> Exhibit:
    values = values.rename(_label)
    table = values.rename_axis("name").reset_index(name=label)
    draw = partial(drawing.horizontal_bars, values=values, label=label, groups=groups)
    return Exhibit(*named(number, _TITLES[number]), about, table, draw)


def _gaps(number: str, c: Calibration, methods: list[str], about: str) -> Exhibit:
    methods = [method for method in methods if method in c.gaps]
    samples = {
        _label(m): {words: getattr(c.gaps[m], side) for side, words in calibration_tables.SIDES.items()}
        for m in methods
    }
    table = calibration_tables.gap_table(c, methods).assign(method=list(map(_label, methods)))
    caption = f"Held out means that the fit used no pair that includes the target. {about}"
    draw = partial(drawing.boxes, samples=samples, label="gap to the best source, points")
    return Exhibit(*named(number, _TITLES[number]), caption, table, draw)


def _selected(number: str, runs: Runs, c: Calibration, recipe: str | None) -> Exhibit:
    name, title = named(number, _TITLES[number])
    found = select(runs, runs.strategies(recipe), in_domain=True)
    if not found.runs:
        return Exhibit(name, title, MISSING, commands=commands(found))
    rows = baseline_bars(runs, found.of(Kind(SUPERVISED, recipe)))
    for kind in runs.strategies(recipe):
        others = [item for item in found.of(kind) if item.key.regime is Regime.OOD_PT]
        if (chosen := sources.picked_accuracy(others, c.picks)) is None:
            caption = "The calibration is of other targets or sources than the finished runs."
            return Exhibit(name, title, caption, commands=[*commands(found), _calibrate(runs)])
        own = regimes.over_targets(others, runs.by_key)
        marks = {"mean": own.mean_source, "best": own.best_source, "worst": own.worst_source}
        picked = (item for item in others if str(item.key.source) in c.picks[str(item.key.target)])
        width = half_width(picked, own_accuracy)
        rows.append({"regime": f"OOD-PT, {kind.variant}", "accuracy": chosen, "ci95": width, **marks})
    table = interval_last(pd.DataFrame(rows))

    def draw(figure: Figure) -> None:
        shown = {f"OOD-PT, {own.variant}": f"OOD-PT, {strategy_name(own.variant)}" for own in runs.kinds}
        drawing.regime_bars(axes := drawing.one_axes(figure), table.replace({"regime": shown}))
        drawing.legend_above(axes)

    caption = (
        "Means over targets. An OOD-PT bar is for the source that the factor chose with the target held out."
        + " No-PT is estimated as Untrained plus No-PT's gain over it on the adapted episodes." * (not recipe)
    )
    return Exhibit(
        name, title, f"{caption} {error_bars(found)} {coverage(runs, found)}", table, draw, commands(found)
    )
