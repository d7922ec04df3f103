"""What the figures and claims of source selection take from a calibration."""

from collections.abc import Iterable
from itertools import islice
from statistics import fmean, median

import pandas as pd

from fsl_tui.core.selection.calibration import Calibration
from fsl_tui.core.selection.descriptors import DESCRIPTORS
from fsl_tui.study.results.levels import Level

SIDES = {"in_sample": "in-sample", "held_out": "held out"}


def family_shares(c: Calibration) -> "pd.Series[float]":
    """Of the best factor's absolute loadings, in percent, the largest first."""
    loadings = pd.Series({name: abs(term.loading) for name, term in c.factor.terms.items()})
    shares = loadings.groupby(lambda name: str(DESCRIPTORS[name].family)).sum().sort_values(ascending=False)
    return 100 * shares / shares.sum()


def gap_table(c: Calibration, methods: Iterable[str]) -> pd.DataFrame:
    """Each method's median and mean gap to the best source."""
    return pd.DataFrame(
        {"method": method}
        | {
            f"{summary}, {words}": of(getattr(c.gaps[method], side))
            for side, words in SIDES.items()
            for summary, of in (("median", median), ("mean", fmean))
        }
        for method in methods
    )


def gaps_by_target(c: Calibration, method: str, side: str) -> dict[str, list[float]]:
    """A calibration lists them in the order of its picks."""
    gaps = iter(getattr(c.gaps[method], side))
    return {target: list(islice(gaps, len(picks))) for target, picks in c.picks.items()}


def best_descriptor(c: Calibration, side: str) -> str:
    """In hindsight and by the median, as in the paper's appendix C."""
    gaps = {name: getattr(c.gaps[name], side) for name in c.correlations}
    return min(gaps, key=lambda name: (median(gaps[name]), fmean(gaps[name])))


def mean_gap(c: Calibration, name: str, methods: Iterable[str], side: str) -> Level:
    """Each target's, over these methods. Support sets take the seeds in turn, so no figure is of one seed."""
    gaps = [gaps_by_target(c, method, side) for method in methods]
    means = {(target, 0): fmean(fmean(own[target]) for own in gaps) for target in c.picks}
    return Level(name, pd.Series(means).rename_axis(["target", "seed"]))
