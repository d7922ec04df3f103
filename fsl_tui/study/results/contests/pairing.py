"""Contenders' accuracies and paired differences, for each seed of a column."""

from collections.abc import Iterable, Sequence

import numpy as np

from fsl_tui.core import stats
from fsl_tui.core.stats import Accuracies, Estimate
from fsl_tui.storage.reading import RunState
from fsl_tui.study.results.contests.contenders import Column, Contender
from fsl_tui.study.results.means import ReadEpisodes

Pairs = dict[int, tuple[list[RunState], list[RunState]]]  # ours and theirs, by seed


def pairs(ours: Contender, theirs: Contender, column: Column) -> Pairs:
    """The runs on the seeds that both have. Two means over sources are of the sources that both have."""
    by_source = ours.weights is theirs.weights and ours.averages_sources and theirs.averages_sources
    first, second = ours.entries.get(column, {}), theirs.entries.get(column, {})
    found: Pairs = {}
    for seed in sorted(first.keys() & second.keys()):
        one, other = (
            [item for source, item in own[seed].items() if not by_source or source in rival[seed]]
            for own, rival in ((first, second), (second, first))
        )
        if one and other:
            found[seed] = one, other
    return found


class Episodes:
    """Each episode's accuracy, as the mean over the runs that share it. It reads a set of runs once."""

    def __init__(self, read: ReadEpisodes) -> None:
        self._read, self._known = read, dict[tuple[int, ...], Accuracies]()

    def load(self, groups: Iterable[Iterable[RunState]]) -> None:
        """Reading many groups in one call is faster."""
        new = {jobs for group in groups if (jobs := _jobs(group)) not in self._known}
        values = self._read(set().union(*new)) if new else {}
        for jobs in new:
            shortest = min(len(values[job]) for job in jobs)
            self._known[jobs] = np.mean([values[job][:shortest] for job in jobs], axis=0)

    def of(self, runs: Sequence[RunState]) -> Accuracies:
        if (jobs := _jobs(runs)) not in self._known:
            self.load([runs])
        return self._known[jobs]

    def accuracy(self, runs: Sequence[RunState]) -> Estimate:
        """In percent."""
        return stats.mean_interval(100 * self.of(runs))

    def differences(self, found: Pairs) -> dict[int, Estimate]:
        """In points, by seed."""
        return {seed: stats.paired_gain(*map(self.of, pair)) for seed, pair in found.items()}


def _jobs(runs: Iterable[RunState]) -> tuple[int, ...]:
    return tuple(item.run.job_id for item in runs)
