"""Alembic migrations, applied when a workspace is opened."""

import threading
from pathlib import Path

from sqlalchemy import Connection

# Oldest first. They are listed so that opening a current database needn't import alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006", "0007", "0008")
_ONE_AT_A_TIME = threading.Lock()  # alembic keeps the connection in a global


def upgrade(connection: Connection, revision: str = "head") -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ONE_AT_A_TIME:
        command.upgrade(config, revision)
