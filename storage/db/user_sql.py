"""Users' own SQL, on a connection that can't write.

The views are a stable interface, and only gain columns. The tables under them are internal. Accuracies are
fractions, and gains are percentage points. A `ci95` is the half-width of a 95% interval, and is NULL where
there is one episode. Each view has one row per:

- `results`: finished run.
- `gains`: finished pre-trained run.
- `episode_results`: test episode of a run.
- `stage_results`: adapted episode and stage.
- `query_results`: query of a run.
- `class_results`: class of a run.
- `confusion`: pair of classes that met in a run.
- `hardest_episodes`: class of a test episode. `rank` 1 is the hardest episode.
- `class_splits`: class of a dataset, by seed and protocol. `side` is `train`, `validation`, `test`, or `both`
  if there are too few classes to split.
- `training_curves`: 20 pre-training updates of a run.
- `descriptors`: descriptor of a source and a support set.
- `study_runs`: run of a named study.
- `job_status`: job. `spec` is its whole specification, as JSON.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.storage.db.database import Database, is_damage
from fsl_tui.storage.db.studies import narrow

_READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_READING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "integrity_check"}


@dataclass(frozen=True)
class Rows:
    columns: Sequence[str]
    rows: Iterable[Sequence[Any]]


@contextmanager
def query(
    database: Database,
    sql: str,
    parameters: Sequence[Any] = (),
    cancelled: Callable[[], bool] = lambda: False,
    study: str | None = None,
) -> Iterator[Rows]:
    """Run a query, whose rows can be read while the context is open. It stops once `cancelled` is true."""
    with database.plain_reader() as connection:
        views = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'")]
        if study is not None:
            narrow(connection, study)
        # mode=ro alone would let ATTACH and VACUUM INTO write other files.
        connection.set_authorizer(_authorise)
        connection.set_progress_handler(cancelled, 10_000)
        try:
            cursor = connection.execute(sql, parameters)
            if cursor.description is None:
                raise InputError(f"The query is empty. Try: SELECT * FROM {views[0]}")
            yield Rows([column[0] for column in cursor.description], cursor)
        except (sqlite3.Error, UnicodeEncodeError) as error:
            if is_damage(error):
                raise
            raise InputError(_explain(str(error), views)) from None


def _authorise(action: int, first: str | None, *_: str | None) -> int:
    if action in _READING or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in _READING_PRAGMAS):
        return sqlite3.SQLITE_OK
    # Table-valued functions such as json_each declare themselves through this write, which mode=ro covers.
    declaring = action == sqlite3.SQLITE_UPDATE and first == "sqlite_master"
    return sqlite3.SQLITE_OK if declaring else sqlite3.SQLITE_DENY


def _explain(message: str, views: list[str]) -> str:
    if any(sign in message for sign in ("authoriz", "readonly", "is a view", "may not be modified")):
        return "This console is read-only: it runs SELECT queries and changes nothing."
    if message == "interrupted":
        return "The query was cancelled."
    if message.startswith("no such table: "):
        hint = suggestion(message.removeprefix("no such table: "), views)
        return f"SQL error: {message}.{hint} The views are {', '.join(views)}."
    return f"SQL error: {message.removesuffix('.')}."
