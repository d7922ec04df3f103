"""The few numbers that a sentence can hold: about a heatmap, about one of its cells, or about a study."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.statistics import Estimate, delta_acc
from fsl_tui.storage.db.reading import RunState
from fsl_tui.storage.db.tables import State
from fsl_tui.study.results.heatmap import Heatmap
from fsl_tui.study.results.pairing import over_draws, paired_differences
from fsl_tui.study.results.run_table import Draw, Figure, ReadEpisodes, RunTable, grouped, percent


@dataclass(frozen=True)
class HeatmapSummary:
    """A summary of the finished cells of single other sources, or else of pools, or else of ID-PT."""

    regime: Regime
    sources: list[str]
    cells: int
    better: int  # the cells whose whole interval is above zero
    worse: int
    accuracy: float  # the mean over sources, then over targets
    references: dict[str, float]  # the other regimes that are known on all of the same targets
    published: tuple[str, float] | None  # the most accurate network that is known on all of them
    complete: bool


def summary(heatmap: Heatmap) -> HeatmapSummary | None:
    """Summarise a heatmap. Return None if no cell has a figure yet."""
    finished = {place: cell for place, cell in heatmap.cells.items() if cell.value}
    if not finished:
        return None
    kinds = grouped(finished, lambda place: (finished[place].in_domain, heatmap.data[place[0]].is_pool))
    (in_domain, _), places = min(kinds.items())
    targets = grouped(places, lambda place: place[1])
    gains = [value.mean for p in places if (value := finished[p].value) and not heatmap.may_be_zero(*p)]

    def mean(figure: Callable[[str], float | None]) -> float | None:
        """Return the mean over the targets, or None if one of them lacks the figure."""
        known = [value for value in map(figure, targets) if value is not None]
        return fmean(known) if len(known) == len(targets) else None

    def network_accuracy(name: str) -> float | None:
        rows = {target: heatmap.columns[target].published.get(name) for target in targets}
        return mean(lambda target: row.accuracy if (row := rows[target]) and row.complete else None)

    references = {
        "ID-PT": mean(lambda t: cell.accuracy if not in_domain and (cell := finished.get((t, t))) else None),
        "No-PT": mean(lambda t: no_pt.mean if (no_pt := heatmap.columns[t].no_pt) else None),
        "Untrained": mean(lambda t: heatmap.columns[t].floor),
    }
    published = [(name, score) for name in heatmap.published if (score := network_accuracy(name)) is not None]
    return HeatmapSummary(
        regime=Regime.ID_PT if in_domain else Regime.OOD_PT,
        sources=list(dict.fromkeys(source for source, _ in places)),
        cells=len(places),
        better=sum(gain > 0 for gain in gains),
        worse=sum(gain < 0 for gain in gains),
        accuracy=fmean(
            fmean(finished[place].accuracy or 0 for place in column) for column in targets.values()
        ),
        references={name: value for name, value in references.items() if value is not None},
        published=max(published, key=lambda pair: pair[1], default=None),
        complete=all(cell.state in (State.DONE, State.INFEASIBLE) for cell in heatmap.cells.values())
        and not any(heatmap.lacks_seeds(*place) for place in finished),
    )


@dataclass(frozen=True)
class NoPtEstimate:
    """The accuracies in percent from which No-PT is estimated on all of a frozen run's episodes."""

    episodes: int  # No-PT's, in one seed
    measured: float  # No-PT on those episodes
    untrained: float  # Untrained on all episodes


@dataclass(frozen=True)
class Breakdown:
    """The two sides of a cell's gain, on the cell's seeds and episodes. The baseline is `accuracy - gain`."""

    figure: Figure
    gain: float
    accuracy: float  # percent
    estimate: NoPtEstimate | None  # if the baseline wasn't measured on all of those episodes


def breakdown(heatmap: Heatmap, source: str, target: str) -> Breakdown | None:
    """Explain a cell's gain, or its ΔAcc if the heatmap shows accuracy. Return None while that is unknown."""
    figure = Figure.DELTA if heatmap.figure is Figure.ACCURACY else heatmap.figure
    baselines = {run.key: run.score for run in heatmap.columns[target].baselines}
    gains, accuracies, estimates = [], [], []
    for run in heatmap.cells[source, target].runs:
        if not (run.score and (gain := figure.of(run))):
            continue
        gains.append(gain.mean)
        accuracies.append(percent(run.score).mean)
        no_pt, untrained = baselines.get(run.key.no_pt), baselines.get(run.key.untrained)
        if figure is Figure.DELTA and no_pt and untrained and no_pt.n_episodes < run.score.n_episodes:
            estimates.append((percent(no_pt).mean, percent(untrained).mean))
    if not gains:
        return None
    episodes = heatmap.grid.setting.adapt_episodes
    estimate = NoPtEstimate(episodes, *map(fmean, zip(*estimates, strict=True))) if estimates else None
    return Breakdown(figure, fmean(gains), fmean(accuracies), estimate)


@dataclass(frozen=True)
class MeanDifference:
    """A mean over targets, with the range of the single targets and seeds, which its interval hides."""

    overall: Estimate
    lowest: float
    highest: float

    @classmethod
    def of(cls, gains: Mapping[Draw, Estimate]) -> "MeanDifference":
        means = [gain.mean for gain in gains.values()]
        return cls(over_draws(gains), min(means), max(means))


@dataclass(frozen=True)
class Headline:
    """A study's three main differences in points, paired by episode. OOD-PT is the mean over sources."""

    bias: MeanDifference  # ID-PT minus OOD-PT
    over_untrained: MeanDifference  # OOD-PT minus Untrained
    over_no_pt: MeanDifference  # OOD-PT minus No-PT


def headline(runs: Sequence[RunState], read: ReadEpisodes) -> Headline:
    """Summarise one learner's finished runs without IDA. Every target must have all four regimes."""
    table = RunTable.of(runs, read)
    others, in_domain, untrained, no_pt = (
        table.where(regime=regime).sample()
        for regime in (Regime.OOD_PT, Regime.ID_PT, Regime.UNTRAINED, Regime.NO_PT)
    )
    deltas = {draw: delta_acc(others[draw], no_pt[draw], untrained[draw]) for draw in others}
    return Headline(
        bias=MeanDifference.of(paired_differences(in_domain, others)),
        over_untrained=MeanDifference.of(paired_differences(others, untrained)),
        over_no_pt=MeanDifference.of(deltas),
    )
