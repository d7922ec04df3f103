"""The list of commands, and what `fsl-tui` does without one.

A command is the function of its name in the file of its name. A group of commands is that file's `app`.
Only the command that is run is imported, because importing all of them takes most of a second.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fsl_tui.cli.common import CommandWithHeadings, Workspace, as_callback, failures_as_messages, has_terminal
from fsl_tui.core.errors import InputError

# The sections of the help: a heading, the package of its commands, and their names, the most used first.
_SECTIONS = (
    ("Commands to sort images with few labels", "fsl_tui.cli.classify", "fit predict evaluate suggest model"),
    (
        "Commands to run studies",
        "fsl_tui.cli.study",
        "demo enqueue status recommend study episodes checkpoint calibrate",
    ),
    (
        "Commands to read a study's results",
        "fsl_tui.cli.study",
        "heatmap table compare results report confusion sweep claims sql",
    ),
    ("Commands to steer a study's jobs", "fsl_tui.cli.study", "logs cancel retry pause resume front worker"),
    ("Commands for both", "fsl_tui.cli", "data parts doctor gc"),
)
_PACKAGES = {name: package for _, package, names in _SECTIONS for name in names.split()}

# Words that people try first, and the commands that they want.
_HINTS = {
    "train": (
        "To make a classifier from your images:  fsl-tui fit FOLDER --out MODEL",
        "To pre-train networks in a study:       fsl-tui enqueue --target NAME --source NAME",
    ),
    "classify": (
        "To make a classifier from your images:  fsl-tui fit FOLDER --out MODEL",
        "To label new images with it:            fsl-tui predict MODEL PATH",
        "To test ways to classify in a study:    fsl-tui enqueue --target NAME --source NAME --head NAME",
    ),
    "test": (
        "To test a classifier on your images:    fsl-tui evaluate MODEL FOLDER",
        "To test methods on a dataset:           fsl-tui enqueue --target NAME --source NAME",
        "To test whether one beats another:      fsl-tui compare A B",
    ),
    "export": (
        "A classifier, as ONNX:                  fsl-tui model export MODEL --onnx FILE",
        "A study's results, as a table:          fsl-tui table --out FILE",
        "A study, for another workspace:         fsl-tui study export NAME --out FILE",
        "A run's pre-trained weights:            fsl-tui checkpoint export RUN --out FILE",
        "Test episodes, for other code:          fsl-tui episodes export --target NAME --out DIR",
    ),
}


@cache
def _load(name: str) -> Any:
    """Import a command or a group, and build it."""
    module = import_module(f"{_PACKAGES[name]}.{name}")
    holder = typer.Typer(rich_markup_mode=None)
    if group := getattr(module, "app", None):
        holder.add_typer(group, name=name)
    else:
        holder.command(name)(getattr(module, name))
    for command in (group or holder).registered_commands:
        assert command.callback
        command.callback, command.cls = as_callback(command.callback), CommandWithHeadings
    return typer.main.get_group(holder).commands[name]


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_PACKAGES)

    def __len__(self) -> int:
        return len(_PACKAGES)


class _RootGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)

    def list_commands(self, ctx: object) -> list[str]:
        return list(_PACKAGES)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if hints := _HINTS.get(args[0]):
            ctx.fail("\n  ".join([f"No such command {args[0]!r}. You may want one of these.", *hints]))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, _PACKAGES))
        room = formatter.width - 6 - name_width
        for heading, _, names in _SECTIONS:
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(name_width), _load(name).get_short_help_str(room)) for name in names.split()]
                )


app = typer.Typer(
    cls=_RootGroup,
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
