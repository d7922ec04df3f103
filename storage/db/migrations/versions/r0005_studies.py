"""Which run is in which study. All existing runs were queued without a name."""

import sqlalchemy as sa
from alembic import op

from fsl_tui.storage.db.migrations.versions import r0004_protocol

revision = "0005"
down_revision = "0004"

VIEWS = r0004_protocol.VIEWS | {"study_runs": "SELECT study, run_id FROM filings WHERE study <> ''"}


def upgrade() -> None:
    op.create_table(
        "filings",
        sa.Column("study", sa.String, primary_key=True),
        sa.Column("run_id", sa.Integer, sa.ForeignKey("runs.id"), primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_filings_run_id", "filings", ["run_id"])
    op.execute("INSERT INTO filings SELECT '', id FROM runs")
    op.execute(f"CREATE VIEW study_runs AS {VIEWS['study_runs']}")
