"""`sweep`: rank the values of `--set` on validation classes. Test accuracy has no part in the order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from fsl_tui.core.specs.runs import RunKey, split_tuning
from fsl_tui.storage.db.reading import RunState
from fsl_tui.study.results.run_table import (
    grouped,
    shared_runs,
)


class SweepRow(NamedTuple):
    """One tuning of a learner on a target, over the sources and seeds that all its tunings have finished."""

    rank: int
    tuning: str  # empty for the defaults
    validation: float  # percent
    test: float
    runs: list[RunState]

    @property
    def setting_id(self) -> int:
        return self.runs[0].run.setting_id


def sweeps(runs: Sequence[RunState], validation: Mapping[int, float]) -> Iterator[SweepRow]:
    """Rank the values of `--set` by `validation`, the accuracies of validation jobs, and never by test."""
    scored = [run for run in runs if run.score and run.run.validation_job_id in validation]
    groups = grouped(scored, lambda run: (run.key.regime, replace(untuned(run.key), seed=0, source=None)))
    for group in groups.values():
        tunings = grouped(group, _tuning)
        shared = shared_runs(tunings, untuned)
        if len(shared) == len(tunings) > 1:
            means = {
                tuning: 100 * fmean(validation[run.run.validation_job_id or 0] for run in kept)
                for tuning, kept in shared.items()
            }
            for rank, tuning in enumerate(sorted(means, key=lambda tuning: (-means[tuning], tuning)), 1):
                test = 100 * fmean(run.score.accuracy for run in shared[tuning] if run.score)
                yield SweepRow(rank, tuning, means[tuning], test, shared[tuning])


def _tuning(run: RunState) -> str:
    return ",".join(filter(None, [run.key.learner.tuning, split_tuning(run.key.recipe or "")[1]]))


def untuned(key: RunKey) -> RunKey:
    recipe = key.recipe and split_tuning(key.recipe)[0]
    return replace(key, learner=replace(key.learner, tuning=""), recipe=recipe)
