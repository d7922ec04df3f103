"""A run's method, head and backbone as columns of their own, and whether its head saw other queries."""

import sqlalchemy as sa
from alembic import op

from fsl_tui.storage.db.migrations.versions import r0001_first_tables

revision = "0002"
down_revision = "0001"

# After the released columns, whose places stay.
VIEWS = {
    name: r0001_first_tables.VIEWS[name].replace(
        "FROM runs r", ", r.method, r.head, r.backbone, c.transductive FROM runs r"
    )
    for name in ("results", "gains")
}


def upgrade() -> None:
    for name, default in (("method", ""), ("head", "own"), ("backbone", "conv4")):
        op.add_column("runs", sa.Column(name, sa.String, nullable=False, server_default=default))
    op.execute("UPDATE runs SET method = arch")
    op.add_column("scores", sa.Column("transductive", sa.Boolean, nullable=False, server_default="0"))
    for name, query in VIEWS.items():
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
