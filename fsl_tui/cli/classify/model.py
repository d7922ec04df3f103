"""The `model` commands."""

import typer

from fsl_tui.cli.classify import exporting, revising
from fsl_tui.cli.common import command

app = typer.Typer(help="Inspect, update and export a model that `fit` made.", no_args_is_help=True)
app.command()(command(revising.inspect))
app.command()(command(revising.update))
app.command()(command(exporting.export))
