from fsl_tui.storage.db.migrations import rename_runs as rename_runs  # forward
