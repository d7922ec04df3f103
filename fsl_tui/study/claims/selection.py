"""Claim 6: the factor score chooses a better source than single descriptors do."""

from collections.abc import Iterator
from math import inf
from statistics import median

from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR
from fsl_tui.core.stats import median_interval
from fsl_tui.study.advice import calibrations
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import Evidence
from fsl_tui.study.claims.findings import Finding
from fsl_tui.study.results.calibration_tables import SIDES, best_descriptor, gaps_by_target, mean_gap
from fsl_tui.study.results.levels import Level, Value

_AS_SMALL = (-inf, paper.FACTOR_GAP)
_STATEMENTS = {
    "6a": f"The factor's gap is at most {paper.FACTOR_GAP}, in-sample",
    "6b": f"The factor's gap is at most {paper.FACTOR_GAP}, held out",
    "6c": "The factor beats the best descriptor, in-sample",
    "6d": "The factor beats the best descriptor, held out",
    "6e": "The factor beats the average descriptor, held out",
}


def source_selection(evidence: Evidence) -> Iterator[Finding]:
    budgets = {runs.setting.budget for runs in evidence.budgets}
    own = [c for c in calibrations.load(evidence.lab.files.calibrations) if c.setting.budget in budgets]
    if not own:
        yield from (Finding(claim, statement) for claim, statement in _STATEMENTS.items())
        return
    c = calibrations.fullest(own)
    covers = f"{c.case}, {count(c.draws, 'support set')} each"

    def against(claim: str, rival: Level, side: str) -> Finding:
        factor = mean_gap(c, FACTOR, [FACTOR], side)
        return Finding.of(claim, _STATEMENTS[claim], rival.less(factor), covers, [rival, factor])

    for claim, side in zip(("6a", "6b"), SIDES, strict=True):
        gaps = gaps_by_target(c, FACTOR, side)
        by_target = {target: median(own) for target, own in gaps.items()}
        figures = (paper.FACTOR_GAP, Value(*median_interval(list(gaps.values()))), _AS_SMALL)
        yield Finding(claim, _STATEMENTS[claim], "median gap", *figures, covers, by_target)
    for claim, side in zip(("6c", "6d"), SIDES, strict=True):
        best = best_descriptor(c, side)
        yield against(claim, mean_gap(c, best, [best], side), side)
    yield against("6e", mean_gap(c, "average descriptor", c.correlations, "held_out"), "held_out")
