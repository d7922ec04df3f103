"""Which runs are on a target's old episodes, in which two versions of one image could meet."""

from collections.abc import Callable, Iterable

from fsl_tui.core.specs.runs import RunKey


def superseded_among(runs: Iterable[RunKey]) -> Callable[[RunKey], bool]:
    """Return a test of whether a run's target has runs here, at its budget, that keep versions apart."""
    renewed = {(run.target, run.setting.budget) for run in runs if run.setting.versions_apart}
    return lambda run: (
        bool(renewed) and not run.setting.versions_apart and (run.target, run.setting.budget) in renewed
    )
