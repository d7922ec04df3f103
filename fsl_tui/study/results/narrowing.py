"""The studies that would narrow a heatmap's intervals, by a third seed or by more episodes of No-PT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.specs.study import Study
from fsl_tui.core.stats import Estimate, t_quantile
from fsl_tui.study.results import repeating
from fsl_tui.study.results.heatmap import Figure, Heatmap

_FACTOR, _FEWEST = 4, 40  # four times the episodes halve an interval


@dataclass(frozen=True)
class Narrowing:
    """The widths are half those of a cell's 95% interval, as the mean over cells."""

    width: float
    expected_width: float
    studies: list[Study]
    more_episodes: int | None = None  # of No-PT. None where the studies add a seed


def narrowing(heatmaps: Sequence[Heatmap]) -> Narrowing | None:
    """For the first, if it is finished and a cell may be zero. The others of its setting come along."""
    first = heatmaps[0]
    if first.pending or not any(first.may_be_zero(*place) for place in first.cells):
        return None
    values = {place: cell.value for place, cell in first.cells.items() if cell.value and cell.value.ci95}
    alike = [own for own in heatmaps if own.grid.setting.shared == first.grid.setting.shared]
    if values and all(value.seeds == 2 for value in values.values()):
        return _third_seed(list(values.values()), alike)
    if first.figure is not Figure.DELTA or first.grid.ida:
        return None
    offsets = [
        (value, offset) for (_, target), value in values.items() if (offset := first.columns[target].offset)
    ]
    return _more_of_no_pt(offsets, [own for own in alike if not own.grid.ida])


def _third_seed(values: Sequence[Estimate], heatmaps: Sequence[Heatmap]) -> Narrowing:
    runs = _runs(heatmaps)
    used = {run.seed for run in runs}
    seed = min(set(range(len(used) + 1)) - used)
    expected = (
        max(t_quantile(2) * (own.seed_sd or 0) / 3**0.5, (own.episode_ci95 or 0) * (2 / 3) ** 0.5)
        for own in values
    )
    studies = repeating.studies({replace(run, seed=seed) for run in runs})
    return Narrowing(fmean(own.ci95 or 0 for own in values), fmean(expected), studies)


def _more_of_no_pt(
    cells: Sequence[tuple[Estimate, Estimate]], heatmaps: Sequence[Heatmap]
) -> Narrowing | None:
    """If its episodes make up half of the intervals. `cells` has each ΔAcc with its No-PT offset."""
    setting = heatmaps[0].grid.setting
    n = setting.adapt_episodes
    variances = [
        (own.ci95**2, offset.episode_ci95**2) for own, offset in cells if own.ci95 and offset.episode_ci95
    ]
    if not variances or n >= setting.test_episodes:
        return None
    whole, no_pts = map(fmean, zip(*variances, strict=True))
    if no_pts < whole / 2:
        return None
    more = min(setting.test_episodes, max(_FEWEST, _FACTOR * n))
    shrinking = n / more * (t_quantile(more - 1) / t_quantile(n - 1)) ** 2
    longer = setting.model_copy(update={"adapt_episodes": more})
    return Narrowing(
        width=fmean(cell**0.5 for cell, _ in variances),
        expected_width=fmean((max(0, cell - own) + own * shrinking) ** 0.5 for cell, own in variances),
        studies=repeating.studies(replace(run, setting=longer) for run in _runs(heatmaps)),
        more_episodes=more,
    )


def _runs(heatmaps: Sequence[Heatmap]) -> list[RunKey]:
    return [item.key for own in heatmaps for cell in own.cells.values() for item in cell.runs]
