"""The `fsl-tui` command."""

from fsl_tui.cli.app import app

__all__ = ["app"]
