"""The `fsl-tui` command."""

from fsl_tui.cli.app import app

__all__ = ["app", "main"]


def main() -> None:
    app(prog_name="fsl-tui")
