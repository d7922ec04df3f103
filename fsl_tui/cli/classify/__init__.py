"""The classifier's commands. Each imports `fsl_tui.classify` as it runs, so `--help` loads no torch."""
