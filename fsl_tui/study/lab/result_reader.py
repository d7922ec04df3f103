"""Read results: all of them, or those of the study that `within` has named."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from fsl_tui.core.specs.runs import RunKey
from fsl_tui.core.stats import Accuracies
from fsl_tui.storage import descriptors, reading, user_sql
from fsl_tui.storage.reading import Grid, Machine, RunRecord, RunState
from fsl_tui.storage.user_sql import Rows
from fsl_tui.study.lab.workspace import Workspace
from fsl_tui.study.results import confusion, heatmap
from fsl_tui.study.results.confusion import Confusion
from fsl_tui.study.results.heatmap import Figure, Heatmap
from fsl_tui.study.results.sweeps import Sweep, sweeps

if TYPE_CHECKING:
    import pandas as pd


class ResultReader(Workspace):
    def grids(self) -> list[Grid]:
        """The heatmaps that there are, the latest first."""
        with self._read() as session:
            return reading.grids(session)

    def heatmap(self, grid: Grid, figure: Figure = Figure.DELTA, targets: Collection[str] = ()) -> Heatmap:
        """Of all its targets, or only of these."""
        with self._read() as session:
            states = [s for s in reading.grid_runs(session, grid) if not targets or s.run.target in targets]
            published = reading.published_runs(session, grid.learner.head)
            episodes = reading.accuracies(session, heatmap.jobs_to_read(grid, states, published))
        return heatmap.build(grid, figure, states, episodes, published)

    def published_runs(self) -> list[RunState]:
        """Those of `--published` networks, in any state, and the outside scores."""
        with self._read() as session:
            return reading.published_runs(session)

    def runs(self, beside: RunKey | None = None) -> list[RunState]:
        """Every run in any state, or only those that have the test episodes of `beside`."""
        with self._read() as session:
            return reading.runs_on_same_episodes(session, beside) if beside else reading.runs(session)

    def sweeps(self) -> list[Sweep]:
        """The values of --set that ran under the standard protocol, ranked on validation classes."""
        with self._read() as session:
            return sweeps(*reading.validated_runs(session))

    def accuracies(self, job_ids: Iterable[int]) -> dict[int, Accuracies]:
        """On every test episode, for each of the jobs that is finished."""
        with self._read() as session:
            return reading.accuracies(session, job_ids)

    def machines(self, run_ids: Iterable[int]) -> frozenset[Machine]:
        """The devices and number formats in which these finished runs were computed."""
        with self._read() as session:
            return reading.machines(session, run_ids)

    def record(self, run_id: int) -> RunRecord:
        """All that is stored of a run, in any state."""
        with self._read() as session:
            return reading.record(session, run_id)

    def confusion(self, run_id: int) -> Confusion:
        """A finished run's accuracy by class, its confused pairs of classes and its hardest episodes."""
        with self._read() as session:
            return confusion.read(session, run_id)

    def rescore(self, run_id: int, announce: Callable[[str], None] = print) -> None:
        """Get the answers of a run that an older release scored. Its result stays as it is."""
        from fsl_tui.study.jobs.rescoring import rescore

        self.files.require_writable()
        rescore(self.files, self._database, run_id, announce)

    def descriptors(self, job_ids: Iterable[int]) -> dict[int, dict[str, float]]:
        with self._database.read() as session:
            return descriptors.read(session, job_ids)

    def query(
        self, sql: str, parameters: Sequence[Any] = (), cancelled: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[Rows]:
        """Stream the rows of a read-only query."""
        return user_sql.query(self._database, sql, parameters, cancelled, self.study)

    def sql(self, sql: str, parameters: Sequence[Any] = ()) -> "pd.DataFrame":
        """The rows of a read-only query, as a DataFrame."""
        import pandas as pd  # a third of a second, which the commands needn't pay

        with self.query(sql, parameters) as found:
            return pd.DataFrame(list(found.rows), columns=list(found.columns))

    def results(self) -> "pd.DataFrame":
        """The view `results`, as a DataFrame."""
        return self.sql("SELECT * FROM results ORDER BY run_id")

    def gains(self) -> "pd.DataFrame":
        """The view `gains`, as a DataFrame."""
        return self.sql("SELECT * FROM gains ORDER BY run_id")
