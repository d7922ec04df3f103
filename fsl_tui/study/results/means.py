"""The mean accuracy of some finished runs, and its paired difference from that of others.

Runs on the same test episodes are averaged first, so a task counts once however many sources it has.
"""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import TypeVar

import numpy as np

from fsl_tui.core import stats
from fsl_tui.core.specs.runs import DataName, RunKey, Setting
from fsl_tui.core.stats import Accuracies, Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.storage.tables import Score

T = TypeVar("T")
K = TypeVar("K")
ReadEpisodes = Callable[[Iterable[int]], Mapping[int, Accuracies]]  # by the ids of finished jobs
Draw = tuple[Setting, DataName, int]  # with a seed: which test episodes a run met
Sample = dict[Draw, Accuracies]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order of their first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def percent(score: Score) -> Estimate:
    return Estimate(100 * score.accuracy, score.ci95 and 100 * score.ci95, score.n_episodes)


def own_accuracy(item: RunState) -> Estimate | None:
    return percent(item.score) if item.score else None


def over_seeds(estimates: Iterable[Estimate | None]) -> Estimate | None:
    """Of those that are known."""
    known = [estimate for estimate in estimates if estimate is not None]
    return stats.across_seeds(known) if known else None


def average(figures: Mapping[RunKey, float]) -> float:
    """Over sources, then over a target's tasks and seeds, then over targets. NaN if there are none."""
    targets = [
        fmean(fmean(figures[run] for run in own) for own in grouped(runs, lambda run: run.untrained).values())
        for runs in grouped(figures, lambda run: run.target).values()
    ]
    return fmean(targets) if targets else np.nan


def accuracy(runs: Iterable[RunState]) -> float:
    """In percent."""
    return average({item.key: 100 * item.score.accuracy for item in runs if item.score})


def sample(runs: Iterable[RunState], read: ReadEpisodes, most: int | None = None) -> Sample:
    """Each episode's mean accuracy over the runs that share it, for the first `most` episodes."""
    groups = grouped(runs, _draw)
    found: Sample = {}
    for episodes, own in groups.items():
        values = read(item.run.job_id for item in own)
        found[episodes] = np.mean([values[item.run.job_id][:most] for item in own], axis=0)
    return found


def sample_accuracy(found: Sample) -> float:
    """In percent."""
    return 100 * fmean(values.mean() for values in found.values())


def difference(heading: str, ours: Sample, theirs: Sample) -> dict[str, float | None]:
    """Two columns of a table: `ours` less `theirs` in points, and the half-width of its 95% interval."""
    gains = {draw: stats.paired_gain(ours[draw], theirs[draw]) for draw in ours if draw in theirs}
    if not gains:
        return {}
    gain = over_draws(gains)
    return {heading: gain.mean, f"± {heading}": gain.ci95}


def half_width(runs: Iterable[RunState], figure: Callable[[RunState], Estimate | None]) -> float:
    """Of the 95% interval of a figure's mean over some runs, for an error bar. NaN where there is none.

    Runs on the same episodes are taken to err alike, which needs no episode and errs on the wide side.
    """
    draws = {}
    for draw, own in grouped(runs, _draw).items():
        known = [value for value in map(figure, own) if value]
        widths = [value.ci95 for value in known if value.ci95 is not None]
        if known:
            draws[draw] = Estimate(
                fmean(v.mean for v in known), fmean(widths) if widths else None, known[0].n
            )
    width = over_draws(draws).ci95 if draws else None
    return np.nan if width is None else width


def _draw(item: RunState) -> Draw:
    return item.key.setting, item.key.target, item.key.seed


def over_draws(figures: Mapping[Draw, Estimate]) -> Estimate:
    """The mean over targets and seeds, with its 95% interval."""
    columns = grouped(figures, lambda draw: draw[:2]).values()
    return stats.across_targets({draw[2]: figures[draw] for draw in own} for own in columns)
