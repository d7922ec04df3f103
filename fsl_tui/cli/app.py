"""The list of commands, and what `fsl-tui` does without one.

A command is the function of its name in the file of its name. A group of commands is that file's `app`.
Only the command that is run is imported, because importing all of them takes most of a second.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from fsl_tui.cli.common import CommandWithHeadings, Workspace, as_callback, failures_as_messages, has_terminal
from fsl_tui.core.errors import InputError


class _Section(NamedTuple):
    heading: str
    package: str
    summaries: dict[str, str]  # by command


# The help's sections, the most used commands first. Each summary repeats the first sentence of the command's
# docstring, so that the list is printed without importing any command.
_SECTIONS = (
    _Section(
        "Commands to sort images with few labels",
        "fsl_tui.cli.classify",
        {
            "fit": "Make a classifier from a few labelled images per class.",
            "predict": "Label images with a model.",
            "evaluate": "Test a model on labelled images.",
            "suggest": "Name the images that are most worth labelling.",
            "model": "Inspect, update and export a model that `fit` made.",
        },
    ),
    _Section(
        "Commands to run studies",
        "fsl_tui.cli.study",
        {
            "demo": "Run a small study on the built-in datasets.",
            "enqueue": "Queue a study, which runs in the background.",
            "status": "Show what is running, queued and failed.",
            "recommend": "Rank datasets and published networks to start from.",
            "study": "List, show, remove, export and import named studies.",
            "episodes": "Test a model from other code on the same episodes.",
            "checkpoint": "Export pre-trained weights, to use them in other code.",
            "calibrate": "Fit `recommend` to your own results.",
        },
    ),
    _Section(
        "Commands to read a study's results",
        "fsl_tui.cli.study",
        {
            "heatmap": "Print each target's best source, and a heatmap.",
            "table": "Print accuracies by method, dataset and shot.",
            "compare": "Test whether A beats B, on the same test episodes.",
            "results": "List finished runs.",
            "report": "Write a report as an HTML page.",
            "confusion": "Show a run's mistakes.",
            "sweep": "Rank the values of --set on validation classes.",
            "claims": "Test the paper's claims against the finished runs.",
            "sql": "Run a read-only SQL query on the results.",
        },
    ),
    _Section(
        "Commands to steer a study's jobs",
        "fsl_tui.cli.study",
        {
            "logs": "Print a job's log.",
            "cancel": "Stop jobs, and those that depend on them.",
            "retry": "Queue failed or cancelled jobs again.",
            "pause": "Stop all jobs until `fsl-tui resume`.",
            "resume": "Continue a paused queue.",
            "front": "Move jobs to the front of the queue.",
            "worker": "Run the queue in the foreground.",
        },
    ),
    _Section(
        "Commands for both",
        "fsl_tui.cli",
        {
            "data": "List, show, download, add and remove datasets.",
            "parts": "List the parts of a learner, or write your own.",
            "doctor": "Check the devices, the database and the files.",
            "gc": "Free disk space.",
        },
    ),
)
_PACKAGES = {name: section.package for section in _SECTIONS for name in section.summaries}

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
        for section in _SECTIONS:
            with formatter.section(section.heading):
                formatter.write_dl(
                    [(name.ljust(name_width), text) for name, text in section.summaries.items()]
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
