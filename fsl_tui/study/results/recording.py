"""Store runs and outcomes with the gains that they complete, whichever side of a gain finishes first."""

from collections.abc import Iterable, Mapping, Sequence

from sqlmodel import Session

from fsl_tui.core.specs.outcomes import Outcome
from fsl_tui.storage import classes, comparisons, reading, runs
from fsl_tui.storage.comparisons import FinishedRun
from fsl_tui.storage.reading import Grid
from fsl_tui.storage.runs import NewRun
from fsl_tui.study.results import gains


def add_runs(session: Session, new: Sequence[NewRun], job_ids: Mapping[str, int]) -> list[Grid]:
    """Add the runs that are missing, and return the grids that show all of them."""
    last = runs.last_id(session)
    setting_ids = runs.add(session, new, job_ids)
    classes.record_splits(session.connection(), last)
    _refresh(session, comparisons.beside_runs_after(session, last))  # a new run's job may be done already
    newest = {grid.family: grid for grid in reversed(reading.grids(session))}
    ours = (Grid.of(one.run, setting_ids[one.setting]) for one in new if one.source)
    return list(dict.fromkeys(newest[grid.family] for grid in ours))


def store_outcome(session: Session, job_id: int, outcome: Outcome) -> None:
    runs.store_outcome(session, job_id, outcome)
    if outcome.scores:
        _refresh(session, comparisons.beside_job(session, job_id))


def refresh(session: Session, run_ids: Iterable[int]) -> None:
    """Work out the gains of these runs and of those beside them again, after runs have come or gone."""
    _refresh(session, comparisons.beside_runs(session, run_ids))


def _refresh(session: Session, groups: Iterable[Sequence[FinishedRun]]) -> None:
    for group in groups:
        comparisons.store(session, list(gains.compare(group)))
