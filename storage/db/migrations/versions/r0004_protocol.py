"""`--set`, the standard protocol with its validation scores, and the queries that episodes really had."""

import json
from functools import cache

import numpy as np
import sqlalchemy as sa
from alembic import op

from fsl_tui.core.datasets.dataset import DatasetInfo
from fsl_tui.core.episodes import episodes_among
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.storage.db.migrations.versions import r0003_published

revision = "0004"
down_revision = "0003"

_ADDED = """,
    r.tuning, coalesce(s.protocol, 'paper') AS protocol, s.imbalance,
    s.test_queries AS test_queries_asked, c.mean_queries,
    (SELECT accuracy FROM scores WHERE job_id = r.validation_job_id) AS validation_accuracy"""
VIEWS = r0003_published.VIEWS | {
    name: r0003_published.VIEWS[name]
    .replace("s.test_queries", "coalesce(c.most_queries, s.test_queries) AS test_queries")
    .replace("FROM runs r", f"{_ADDED} FROM runs r")
    for name in ("results", "gains")
}
VIEWS["training_curves"] = """
    SELECT r.id AS run_id, p.job_id, p.episode, p.loss, p.accuracy, p.validation_accuracy FROM curve_points p
    LEFT JOIN (SELECT needed_id, runs.id FROM needs JOIN runs USING (job_id)) r ON r.needed_id = p.job_id"""


def upgrade() -> None:
    op.add_column("runs", sa.Column("tuning", sa.String, nullable=False, server_default=""))
    for table, name, kind in (
        ("runs", "validation_job_id", sa.Integer),
        ("settings", "protocol", sa.String),
        ("settings", "imbalance", sa.Float),
        ("scores", "most_queries", sa.Integer),
        ("scores", "mean_queries", sa.Float),
        ("curve_points", "validation_accuracy", sa.Float),
    ):
        op.add_column(table, sa.Column(name, kind))
    for name, query in VIEWS.items():
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
    _count_queries()


def _count_queries() -> None:
    """Count each job's queries from its target's class sizes. They stay unknown if the target is gone."""
    execute = op.get_bind().exec_driver_sql
    infos = {row.content: row.info for row in execute("SELECT content, info FROM datasets")}

    @cache
    def queries(spec: TargetEpisodes) -> tuple[int, float]:
        info = DatasetInfo.model_validate_json(infos[spec.target])
        return episodes_among(
            np.repeat(np.arange(len(info.class_sizes)), info.class_sizes), info, spec
        ).queries

    for job_id, text in execute("SELECT id, spec FROM jobs JOIN scores ON job_id = id").all():
        if (spec := TargetEpisodes(**json.loads(text)["episodes"])).target in infos:
            execute(
                "UPDATE scores SET most_queries = ?, mean_queries = ? WHERE job_id = ?",
                (*queries(spec), job_id),
            )
