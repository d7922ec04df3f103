"""What a published run records: its weights, the images that it saw, and what it may have been trained on."""

import sqlalchemy as sa
from alembic import op

from fsl_tui.storage.db.migrations.versions import r0002_parts

revision = "0003"
down_revision = "0002"

_COLUMNS = ("revision", "weights_hash", "image_view", "training_overlap")
VIEWS = r0002_parts.VIEWS | {
    "results": r0002_parts.VIEWS["results"].replace(
        "FROM runs r", "".join(f", r.{name}" for name in _COLUMNS) + " FROM runs r"
    )
}


def upgrade() -> None:
    for name in _COLUMNS:
        op.add_column("runs", sa.Column(name, sa.String))
    op.execute("DROP VIEW results")
    op.execute(f"CREATE VIEW results AS {VIEWS['results']}")
