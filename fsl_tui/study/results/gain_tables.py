"""The means that the paper's figures of gains draw. Each takes the frame of a Selection."""

from collections.abc import Sequence

import pandas as pd

from fsl_tui.study.results.heatmap import Figure
from fsl_tui.study.results.means import half_width

_FIGURES = {"delta_acc": Figure.DELTA, "ida_gain": Figure.IDA, "accuracy": Figure.ACCURACY}


def by_target(frame: pd.DataFrame, series: str, value: str, unit: str = "") -> pd.DataFrame:
    """`value`'s mean and standard deviation over runs or, with a `unit`, over the means within each."""
    means = frame.groupby(["target", series, unit])[[value]].mean().reset_index() if unit else frame
    table = pd.DataFrame(means.groupby([series, "target"])[value].agg(mean="mean", sd="std", n="size"))
    return table.assign(ci95=_half_widths(frame, [series, "target"], value)).reset_index()


def by_clusters(frame: pd.DataFrame) -> pd.DataFrame:
    groups = ["ida", "shot", "clusters"]
    frame = frame.assign(clusters=[kind.variant.clusters for kind in frame.kind])
    table = pd.DataFrame(frame.groupby(groups).delta_acc.agg(mean="mean", n="size"))
    return table.assign(ci95=_half_widths(frame, groups, "delta_acc")).reset_index()


def by_source(frame: pd.DataFrame) -> pd.DataFrame:
    groups = ["strategy", "target", "source"]
    table = frame.groupby(groups, sort=False).delta_acc.mean().to_frame("ΔAcc")
    return table.assign(ci95=_half_widths(frame, groups, "delta_acc")).reset_index()


def _half_widths(frame: pd.DataFrame, groups: Sequence[str], value: str) -> "pd.Series[float]":
    return frame.groupby(list(groups))["run"].agg(lambda runs: half_width(runs, _FIGURES[value].of))


def over_targets(table: pd.DataFrame, series: str, value: str) -> dict[str, float]:
    """Of one of the tables above: each series' mean, in which every target counts once."""
    means = table.groupby([series, "target"], sort=False)[value].mean().groupby(series, sort=False).mean()
    return {str(name): mean for name, mean in means.items()}
