"""Named studies in the database: which runs each has, and connections that see only one study."""

import sqlite3
from collections.abc import Iterable

from sqlalchemy import ColumnElement, func
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, select

from fsl_tui.core.datasets.catalogue import folded
from fsl_tui.storage.db.tables import NO_NAME, Comparison, Filing, Run, among


def names(session: Session) -> list[str]:
    """Return the names of the studies. The one with the latest run comes first."""
    named = select(Filing.study).where(Filing.study != NO_NAME).group_by(Filing.study)
    return list(session.exec(named.order_by(func.max(Filing.run_id).desc(), Filing.study)))


def spelling(session: Session, name: str) -> str | None:
    """Return a study's name as it is stored, or None. Letter case doesn't tell studies apart."""
    wanted = folded(" ".join(name.split()))
    return next((stored for stored in names(session) if folded(stored) == wanted), None)


def has(study: str) -> ColumnElement[bool]:
    """Return the condition that a run is in the study."""
    filed = col(Run.id).in_(select(Filing.run_id).where(Filing.study == study))
    return filed | col(Run.id).not_in(select(Filing.run_id)) if study == NO_NAME else filed


def add(session: Session, name: str | None, run_ids: Iterable[int]) -> None:
    """Put runs in a study. The name None records that they were queued without a name."""
    study = NO_NAME if name is None else spelling(session, name) or name
    if rows := [{"study": study, "run_id": run_id} for run_id in run_ids]:
        session.connection().execute(insert(Filing).on_conflict_do_nothing(), rows)


def run_ids(session: Session, keys: Iterable[str]) -> list[int]:
    """Return the ids of the runs that have these values of `NewRun.key`."""
    return list(session.exec(select(Run.id).where(among(Run.key, keys))))


def narrow(connection: sqlite3.Connection, study: str) -> None:
    """Make every query on this connection, ours or a user's, see only one study.

    SQLite looks for a name among a connection's temporary views first. So views named `runs` and `jobs` stand
    in for those tables, and the public views are made again on top of them.
    """
    (quoted,) = connection.execute("SELECT quote(?)", [study]).fetchone()  # a view takes no parameters
    in_study = f"SELECT run_id FROM main.filings WHERE study = {quoted}"
    # A study's figures must not depend on what else the workspace holds, and it may lack its own ID-PT.
    has_in_domain = f"""EXISTS (
        SELECT 1 FROM main.runs r JOIN main.runs i USING (setting_id, arch, target, seed)
        JOIN main.filings f ON f.study = {quoted} AND f.run_id = i.id
        WHERE r.id = g.run_id AND i.source = r.target AND i.strategy = r.strategy
            AND i.clusters_asked IS r.clusters_asked AND i.cluster_features IS r.cluster_features
            AND i.ida_recipe IS r.ida_recipe)"""
    gains = (
        f"CASE WHEN {has_in_domain} THEN {name} END AS {name}" if name.startswith("optimistic_bias") else name
        for name in Comparison.model_fields
    )
    stand_ins = {
        "runs": f"SELECT * FROM main.runs WHERE +id IN ({in_study})",
        "filings": f"SELECT * FROM main.filings WHERE +run_id IN ({in_study})",
        "comparisons": f"SELECT {', '.join(gains)} FROM main.comparisons g",
        "jobs": f"""SELECT * FROM main.jobs
            WHERE (kind = 'race' AND json_extract(spec, '$.name') = {quoted} COLLATE NOCASE)
            OR +id IN (
            WITH RECURSIVE needed(id) AS (
                SELECT * FROM (SELECT job_id FROM runs UNION SELECT validation_job_id FROM runs)
                UNION SELECT needed_id FROM main.needs JOIN needed ON job_id = id)
            SELECT id FROM needed)""",
        "curve_points": "SELECT * FROM main.curve_points WHERE job_id IN (SELECT id FROM jobs)",
    }
    public = connection.execute("SELECT sql FROM sqlite_master WHERE type = 'view'").fetchall()
    for name, query in stand_ins.items():
        connection.execute(f"CREATE TEMP VIEW {name} AS {query}")
    for (statement,) in public:
        connection.execute(statement.replace("CREATE VIEW", "CREATE TEMP VIEW", 1))
