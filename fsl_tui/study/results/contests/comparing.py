"""Whether one learner beats another: paired differences, their tests, and what would settle an open one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from fsl_tui.core import power, stats
from fsl_tui.core.specs.base import MAX_EPISODES
from fsl_tui.core.specs.study import MAX_SEEDS
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results import mixing
from fsl_tui.study.results.contests.contenders import Column
from fsl_tui.study.results.contests.filters import Filters
from fsl_tui.study.results.contests.matching import Match, matches
from fsl_tui.study.results.contests.pairing import Episodes, Pairs
from fsl_tui.study.results.means import ReadEpisodes

LEVEL = 0.05
ALL = "all"  # in place of a target


class Verdict(StrEnum):
    """Of A against B."""

    BETTER = "better"
    WORSE = "worse"
    OPEN = "open"
    SAME = "same"  # in every episode


@dataclass(frozen=True)
class Difference:
    """A less B, in points."""

    column: Column | None  # None for the mean over all
    accuracies: tuple[float, float]  # in percent, on the paired episodes
    estimate: Estimate
    p_value: float | None  # for a column, corrected for their number
    episodes: int  # of one run
    level: float  # which its uncorrected p-value would have to pass

    @property
    def verdict(self) -> Verdict:
        if self.estimate.mean == 0 and self.estimate.ci95 == 0:
            return Verdict.SAME
        if self.p_value is None or self.p_value >= LEVEL:
            return Verdict.OPEN
        return Verdict.BETTER if self.estimate.mean > 0 else Verdict.WORSE

    @property
    def more_seeds(self) -> int | None:
        """That would settle it, if it is open and any number would."""
        needed = self.verdict is Verdict.OPEN and power.seeds_needed(self.estimate, self.level, MAX_SEEDS)
        return needed - self.estimate.seeds if needed else None

    @property
    def more_episodes(self) -> int | None:
        """Likewise, for each run, in place of more seeds."""
        factor = self.verdict is Verdict.OPEN and power.episodes_factor(self.estimate, self.level)
        needed = math.ceil(min(factor * self.episodes, MAX_EPISODES + 1)) if factor else 0
        return needed - self.episodes if self.episodes < needed <= MAX_EPISODES else None


@dataclass(frozen=True)
class Comparison:
    match: Match
    rows: list[Difference]  # one for each column
    overall: Difference
    other_settings: list[int]  # at whose budgets the two can be compared too

    @property
    def mixed(self) -> list[str]:
        """The note that the paired runs are from several devices or number formats, if they are."""
        return mixing.notes(mixing.machines_of(item for side in self.match.paired for item in side.runs))

    def records(self) -> Iterator[dict[str, object]]:
        """With accuracies and differences as fractions."""
        for row in (*self.rows, self.overall):
            column, estimate = row.column, row.estimate
            mean, width = estimate.mean / 100, estimate.ci95
            yield {
                "target": str(column.target) if column else ALL,
                "n_way": column and column.way,
                "k_shot": column and column.shot,
                "difference": mean,
                "low": None if width is None else mean - width / 100,
                "high": None if width is None else mean + width / 100,
                "p_value": row.p_value,
                "p_uncorrected": estimate.p_value,
                "verdict": str(row.verdict),
                "more_seeds": row.more_seeds,
                "more_episodes": row.more_episodes,
                "accuracy_a": row.accuracies[0] / 100,
                "accuracy_b": row.accuracies[1] / 100,
                "seeds": estimate.seeds,
                "episodes": row.episodes,
            }


def compare(
    runs: Sequence[RunState], read: ReadEpisodes, a: str, b: str, filters: Filters | None = None
) -> Comparison:
    """`a` and `b` are as users type them (sides.py). Runs that can't be compared fairly are refused."""
    match, *others = matches(runs, a, b, filters or Filters())
    episodes = Episodes(read)
    episodes.load(side for own in match.columns.values() for pair in own.values() for side in pair)
    by_seed = {column: episodes.differences(own) for column, own in match.columns.items()}
    estimates = {column: stats.across_seeds(list(own.values())) for column, own in by_seed.items()}
    tested = {column: p for column, own in estimates.items() if (p := own.p_value) is not None}
    corrected = dict(zip(tested, stats.holm(list(tested.values())), strict=True))
    level = LEVEL / max(1, sum(p >= LEVEL for p in corrected.values()))
    rows = [
        Difference(
            column,
            _accuracies(match.columns[column], by_seed[column], episodes),
            estimate,
            corrected.get(column),
            estimate.n // estimate.seeds,
            level,
        )
        for column, estimate in estimates.items()
    ]
    mean = stats.across_targets(by_seed.values())
    ours, theirs = map(fmean, zip(*(row.accuracies for row in rows), strict=True))
    overall = Difference(None, (ours, theirs), mean, mean.p_value, min(row.episodes for row in rows), LEVEL)
    settings = (own.setting_id for other in others for own in (other.ours, other.theirs) if own.weights)
    used = {match.ours.setting_id, match.theirs.setting_id}
    return Comparison(match, rows, overall, sorted(set(settings) - used))


def _accuracies(found: Pairs, differences: Mapping[int, Estimate], episodes: Episodes) -> tuple[float, float]:
    ours, theirs = (
        100 * fmean(episodes.of(pair[side])[: differences[seed].n].mean() for seed, pair in found.items())
        for side in (0, 1)
    )
    return ours, theirs
