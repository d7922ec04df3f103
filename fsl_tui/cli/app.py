"""Put the commands together."""

from typing import Annotated

import typer

from fsl_tui.cli.commands import CommandsOnDemand
from fsl_tui.cli.common import Workspace, failures_as_messages, has_terminal
from fsl_tui.core.errors import InputError

app = typer.Typer(
    cls=CommandsOnDemand,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    workspace: Workspace = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Compare few-shot learning methods, or make an image classifier from a few labelled examples.

    With no command, it opens the dashboard, where the key ? explains the terms. To start, try `fsl-tui demo`.
    """
    context.obj = workspace
    if version:
        from importlib.metadata import version as installed_version

        print(f"fsl-tui {installed_version('fsl-tui')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        with failures_as_messages():
            if not has_terminal():
                raise InputError("The dashboard needs a terminal. `fsl-tui --help` lists the commands.")
            from fsl_tui.cli.dashboard import open_dashboard
            from fsl_tui.study.lab import Lab

            with Lab(workspace) as lab:
                open_dashboard(lab)
