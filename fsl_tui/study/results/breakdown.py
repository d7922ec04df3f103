"""The accuracies whose difference is a cell's figure."""

from dataclasses import dataclass
from statistics import fmean

from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.means import percent


@dataclass(frozen=True)
class NoPtEstimate:
    """How No-PT's few episodes are carried over to all of a frozen run's. In percent."""

    episodes: int  # of one seed
    measured: float  # No-PT on those
    untrained: float  # on all


@dataclass(frozen=True)
class Breakdown:
    """In percent, on the cell's own seeds and episodes, so its baseline is `accuracy` less `gain`."""

    figure: Figure
    gain: float
    accuracy: float
    estimate: NoPtEstimate | None  # where the baseline wasn't measured on all of those episodes


def breakdown(heatmap: Heatmap, source: str, target: str) -> Breakdown | None:
    """Of the heatmap's gain, or of ΔAcc if it shows accuracy. None while that is unknown."""
    figure = Figure.DELTA if heatmap.figure is Figure.ACCURACY else heatmap.figure
    runs = [(item, gain) for item in heatmap.cells[source, target].runs if (gain := figure.of(item))]
    if not runs:
        return None
    baselines = {item.key: item.score for item in heatmap.columns[target].baselines}
    accuracies, estimates = [], []
    for item, _ in runs:
        assert item.score
        accuracies.append(percent(item.score).mean)
        no_pt, untrained = baselines.get(item.key.no_pt), baselines.get(item.key.untrained)
        if figure is Figure.DELTA and no_pt and untrained and no_pt.n_episodes < item.score.n_episodes:
            estimates.append((percent(no_pt).mean, percent(untrained).mean))
    few = heatmap.grid.setting.adapt_episodes
    estimate = NoPtEstimate(few, *map(fmean, zip(*estimates, strict=True))) if estimates else None
    return Breakdown(figure, fmean(gain.mean for _, gain in runs), fmean(accuracies), estimate)
