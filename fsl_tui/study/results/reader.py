"""Read results from the database, each call from one snapshot. It is `lab.reader`."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.statistics import Accuracies
from fsl_tui.storage.db import outcomes, reading, user_sql
from fsl_tui.storage.db.database import Database
from fsl_tui.storage.db.reading import Grid, Machine, RunRecord, RunState
from fsl_tui.storage.db.user_sql import Rows
from fsl_tui.study.results import confusion
from fsl_tui.study.results.confusion import Confusion
from fsl_tui.study.results.heatmap import Heatmap, build_heatmap
from fsl_tui.study.results.run_table import Figure
from fsl_tui.study.results.sweeps import Sweep, sweeps


@dataclass(frozen=True)
class ResultReader:
    """Reads a workspace's results. With a `study`, it sees only the runs of that study."""

    database: Database
    study: str | None = None

    def grids(self) -> list[Grid]:
        """Return the grid of each heatmap, the latest first."""
        with self.database.read(self.study) as session:
            return reading.grids(session)

    def heatmap(self, grid: Grid, figure: Figure = Figure.DELTA, targets: Collection[str] = ()) -> Heatmap:
        """Build a grid's heatmap, with all of its targets or only with `targets`."""
        with self.database.read(self.study) as session:
            runs = [
                run for run in reading.grid_runs(session, grid) if not targets or run.run.target in targets
            ]
            published = reading.published_runs(session, grid.learner.head)
            return build_heatmap(grid, figure, runs, published, partial(reading.accuracies, session))

    def published_runs(self) -> list[RunState]:
        """Return the runs of `--published` networks, in any state, and the outside scores."""
        with self.database.read(self.study) as session:
            return reading.published_runs(session)

    def runs(self, beside: RunKey | None = None) -> list[RunState]:
        """Return every run in any state, or only those that have the test episodes of `beside`."""
        with self.database.read(self.study) as session:
            return reading.runs_on_same_episodes(session, beside) if beside else reading.runs(session)

    def sweeps(self) -> list[Sweep]:
        """Rank the values of --set that ran under the standard protocol, on validation classes."""
        with self.database.read(self.study) as session:
            return sweeps(*reading.validated_runs(session))

    def accuracies(self, job_ids: Iterable[int]) -> dict[int, Accuracies]:
        """Return each finished job's accuracy in each of its test episodes."""
        with self.database.read(self.study) as session:
            return reading.accuracies(session, job_ids)

    def machines(self, run_ids: Iterable[int]) -> frozenset[Machine]:
        """Return the devices and number formats in which these finished runs were computed."""
        with self.database.read(self.study) as session:
            return reading.machines(session, run_ids)

    def record(self, run_id: int) -> RunRecord:
        """Return all that is stored about a run, in any state."""
        with self.database.read(self.study) as session:
            return reading.record(session, run_id)

    def confusion(self, run_id: int) -> Confusion:
        """Return a finished run's accuracy by class, its confused classes and its hardest episodes."""
        with self.database.read(self.study) as session:
            return confusion.read(session, run_id)

    def descriptors(self, job_ids: Iterable[int]) -> dict[int, dict[str, float]]:
        """Return each finished job's descriptors by name. They belong to no study."""
        with self.database.read() as session:
            return outcomes.read_descriptors(session, job_ids)

    def query(
        self, sql: str, parameters: Sequence[Any] = (), cancelled: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[Rows]:
        """Stream the rows of a read-only query."""
        return user_sql.query(self.database, sql, parameters, cancelled, self.study)
