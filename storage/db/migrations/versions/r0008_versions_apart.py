"""Settings whose episodes keep the versions of one image apart. No setting so far does."""

import sqlalchemy as sa
from alembic import op

from fsl_tui.storage.db.migrations.versions import r0005_studies

revision = "0008"
down_revision = "0007"

VIEWS = {
    name: r0005_studies.VIEWS[name].replace(
        "FROM runs r", ", coalesce(s.versions_apart, 0) AS versions_apart FROM runs r"
    )
    for name in ("results", "gains")
}


def upgrade() -> None:
    op.add_column("settings", sa.Column("versions_apart", sa.Boolean))
    for name, query in VIEWS.items():
        op.execute(f"DROP VIEW {name}")
        op.execute(f"CREATE VIEW {name} AS {query}")
