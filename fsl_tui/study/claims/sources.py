"""Claims 6 and 7: the factor score chooses good sources, and Greek's sources rank as the authors' do."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from statistics import fmean, median

import pandas as pd

from fsl_tui.core.datasets.catalogue import find_entry
from fsl_tui.core.quantities import count
from fsl_tui.core.selection.calibration import FACTOR, Calibration
from fsl_tui.core.specs.choices import Arch
from fsl_tui.core.statistics import median_interval, rank_correlation
from fsl_tui.study.advice import calibrations
from fsl_tui.study.claims import paper
from fsl_tui.study.claims.evidence import Evidence
from fsl_tui.study.claims.verdicts import ClaimResult, Interval, Level
from fsl_tui.study.results.labels import data_label

_IN_SAMPLE, _HELD_OUT = "in_sample", "held_out"  # the fields of a calibration's gaps
_FEWEST_RANKED = 4
_STATEMENTS = {
    "6a": f"The factor's gap is at most {paper.FACTOR_GAP}, in-sample",
    "6b": f"The factor's gap is at most {paper.FACTOR_GAP}, held out",
    "6c": "The factor beats the best descriptor, in-sample",
    "6d": "The factor beats the best descriptor, held out",
    "6e": "The factor beats the average descriptor, held out",
}


def source_selection(evidence: Evidence) -> Iterator[ClaimResult]:
    """Test claim 6 on the fullest calibration at one of the evidence's budgets."""
    budgets = {budget.setting.budget for budget in evidence.budgets}
    saved = calibrations.load(evidence.lab.files.calibrations)
    if not (usable := [calibration for calibration in saved if calibration.setting.budget in budgets]):
        yield from (ClaimResult(claim, statement) for claim, statement in _STATEMENTS.items())
        return
    calibration = calibrations.fullest(usable)
    covers = f"{calibration.case}, {count(calibration.draws, 'support set')} each"

    for claim, fit in (("6a", _IN_SAMPLE), ("6b", _HELD_OUT)):
        gaps = _gaps_by_target(calibration, FACTOR, fit)
        yield ClaimResult(
            claim,
            _STATEMENTS[claim],
            "median gap",
            paper.FACTOR_GAP,
            Interval(*median_interval(list(gaps.values()))),
            claimed=(-inf, paper.FACTOR_GAP),
            covers=covers,
            by_target={target: median(values) for target, values in gaps.items()},
        )

    def factor_beats(claim: str, name: str, descriptors: Iterable[str], fit: str) -> ClaimResult:
        other, factor = (
            _mean_gap(calibration, name, descriptors, fit),
            _mean_gap(calibration, FACTOR, [FACTOR], fit),
        )
        return ClaimResult.of(claim, _STATEMENTS[claim], other.minus(factor), covers, [other, factor])

    for claim, fit in (("6c", _IN_SAMPLE), ("6d", _HELD_OUT)):
        best = _best_descriptor(calibration, fit)
        yield factor_beats(claim, best, [best], fit)
    yield factor_beats("6e", "average descriptor", calibration.correlations, _HELD_OUT)


def _gaps_by_target(calibration: Calibration, method: str, fit: str) -> dict[str, list[float]]:
    """Split a method's gaps by target. A calibration lists them in the order of its picks."""
    gaps = iter(getattr(calibration.gaps[method], fit))
    return {target: list(islice(gaps, len(picks))) for target, picks in calibration.picks.items()}


def _best_descriptor(calibration: Calibration, fit: str) -> str:
    """Return the descriptor with the least median gap, chosen in hindsight as in the paper's appendix C."""
    gaps = {name: getattr(calibration.gaps[name], fit) for name in calibration.correlations}
    return min(gaps, key=lambda name: (median(gaps[name]), fmean(gaps[name])))


def _mean_gap(calibration: Calibration, name: str, methods: Iterable[str], fit: str) -> Level:
    """Return each target's mean gap over these methods.

    A target's support sets take the seeds in turn, so there is no figure for each seed.
    """
    by_method = [_gaps_by_target(calibration, method, fit) for method in methods]
    means = {(target, 0): fmean(fmean(gaps[target]) for gaps in by_method) for target in calibration.picks}
    return Level(name, pd.Series(means).rename_axis(["target", "seed"]))


def greek_accuracies(evidence: Evidence, stand_ins: Mapping[str, str]) -> pd.DataFrame:
    """Return our accuracy on Greek and the authors', by source, with our best source first."""

    def papers_name(name: str) -> str | None:
        entry = find_entry(stand_ins.get(name, name))
        return entry.name if entry else None

    targets = (str(run.key.target) for budget in evidence.budgets for run in budget.pretrained)
    rows = []
    if greek := next((target for target in targets if papers_name(target) == "greek"), None):
        runs = evidence.select_target(greek).ood.where(arch=Arch.PROTO, way=5, shot=5)
        ours = {source: seeds.accuracy() for source, seeds in runs.by("source").items()}
        rows = [
            (data_label(source), theirs, ours[source], *paper.GREEK[theirs])
            for source in sorted(ours, key=ours.__getitem__, reverse=True)
            if (theirs := papers_name(str(source))) in paper.GREEK
        ]
    return pd.DataFrame(rows, columns=["source", "the authors' source", "ours", *paper.GREEK_TASKS])


def greek_order(accuracies: pd.DataFrame) -> Iterator[ClaimResult]:
    """Test claim 7 on the table of `greek_accuracies`."""
    for letter, task in zip("abc", paper.GREEK_TASKS, strict=True):
        claim, statement = f"7{letter}", f"Greek's sources rank as theirs do: {task}"
        if len(accuracies) < _FEWEST_RANKED or accuracies.ours.nunique() == 1:
            yield ClaimResult(claim, statement)
        else:
            value = Interval(*rank_correlation(accuracies.ours.tolist(), accuracies[task].tolist()))
            covers = f"{count(len(accuracies), 'source')}; proto 5-way 5-shot"
            yield ClaimResult(claim, statement, "Spearman's ρ", value=value, covers=covers)
