"""Claim 6: the factor score chooses a better source than single descriptors do."""

from collections.abc import Iterator
from itertools import islice
from math import inf
from statistics import fmean, median

import pandas as pd

from core.selection.calibration import FACTOR, Calibration
from core.stats import median_interval
from core.words import count
from fsl_tui.advice import calibrations
from fsl_tui.claims import paper
from fsl_tui.claims.evidence import Evidence
from fsl_tui.claims.findings import Finding, Level, Value

_SIDES = {"in_sample": "in-sample", "held_out": "held out"}
_AS_SMALL = (-inf, paper.FACTOR_GAP)


def source_selection(evidence: Evidence) -> Iterator[Finding]:
    budgets = {runs.setting.budget for runs in evidence.budgets}
    own = [c for c in calibrations.load(evidence.lab.files.calibrations) if c.setting.budget in budgets]
    if not own:
        yield Finding("6", "The factor beats single descriptors")
        return
    c = calibrations.fullest(own)
    covers = f"{c.case}, {count(c.draws, 'support set')} each"
    for claim, side in zip(("6a", "6b"), _SIDES, strict=True):
        statement = f"The factor's gap is at most {paper.FACTOR_GAP}, {_SIDES[side]}"
        gaps = _gaps(c, FACTOR, side)
        by_target = {target: median(own) for target, own in gaps.items()}
        value = Value(*median_interval(list(gaps.values())))
        yield Finding(claim, statement, "median gap", paper.FACTOR_GAP, value, _AS_SMALL, covers, by_target)
    for claim, side in zip(("6c", "6d"), _SIDES, strict=True):
        best = _best_descriptor(c, side)
        statement = f"It beats the best descriptor, {_SIDES[side]}"
        yield _against(claim, statement, _level(c, best, side, paper.DESCRIPTOR_GAP), c, side, covers)
    each = pd.concat(_level(c, name, "held_out").values for name in c.correlations)
    average = Level("average descriptor", each.groupby(["target", "seed"]).mean())
    yield _against("6e", "It beats the average descriptor, held out", average, c, "held_out", covers)


def _gaps(c: Calibration, method: str, side: str) -> dict[str, list[float]]:
    """By target. A calibration lists them in the order of its picks."""
    gaps = iter(getattr(c.gaps[method], side))
    return {target: list(islice(gaps, len(picks))) for target, picks in c.picks.items()}


def _best_descriptor(c: Calibration, side: str) -> str:
    """In hindsight and by the median, as in the paper's appendix C."""
    gaps = {name: getattr(c.gaps[name], side) for name in c.correlations}
    return min(gaps, key=lambda name: (median(gaps[name]), fmean(gaps[name])))


def _level(c: Calibration, method: str, side: str, theirs: float | None = None) -> Level:
    """Each target's mean gap. Support sets take the seeds in turn, so no figure is of one seed."""
    means = {(target, 0): fmean(own) for target, own in _gaps(c, method, side).items()}
    return Level(method, pd.Series(means).rename_axis(["target", "seed"]), theirs)


def _against(claim: str, statement: str, rival: Level, c: Calibration, side: str, covers: str) -> Finding:
    factor = _level(c, FACTOR, side, paper.FACTOR_GAP)
    return Finding.of(claim, statement, rival.less(factor), covers, [rival, factor])
