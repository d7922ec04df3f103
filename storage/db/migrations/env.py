"""Alembic's entry point. It migrates the connection that it is handed."""

from alembic import context

from fsl_tui.storage.db.tables import Job

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Job.metadata,
    render_as_batch=True,  # SQLite alters a table by copying it
)
with context.begin_transaction():
    context.run_migrations()
