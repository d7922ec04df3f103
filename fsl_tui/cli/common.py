"""What every command shares: its options, their headings in the help, and how failures end.

A command is a plain function with typer's annotations. `app.py` registers it through `as_callback`.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand

from fsl_tui.cli.output import say
from fsl_tui.core.errors import InputError, JobError, is_out_of_room, memory_reported, why_unwritten
from fsl_tui.core.specs.choices import DeviceChoice

WORK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

Workspace = Annotated[
    str | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help="The folder for datasets and results. Default: $FSL_TUI_HOME, else your data folder.",
    ),
]
Device = Annotated[
    DeviceChoice,
    typer.Option(
        case_sensitive=False, help="Where to compute. auto takes a GPU (CUDA or MPS) if there is one."
    ),
]
DinoOption = Annotated[
    bool | None,
    typer.Option(
        help="Require the DINOv2 network, or leave it out. By default it is used when it is installed and "
        "its weights load."
    ),
]


@dataclass(frozen=True)
class Options:
    """Options that reach a command as one value. Its fields are annotated as typer's parameters are.

    The help lists them under `heading`. Any single option can name a heading as its `rich_help_panel`.
    """

    heading: ClassVar[str | None] = None

    def given(self) -> dict[str, Any]:
        """Return the options that were typed, by field. Their defaults must be None."""
        return {name: value for name, value in vars(self).items() if value not in (None, [])}


def as_callback(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command's function for typer.

    - Failures that the user can act on end as messages.
    - A parameter whose type is a subclass of Options becomes one option for each of its fields.
    - --workspace may stand before or after the command's name. A parameter named `workspace` receives it.
    """
    declared = inspect.signature(function).parameters
    option_classes = {
        name: parameter.annotation
        for name, parameter in declared.items()
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Options)
    }

    @functools.wraps(function)
    def callback(context: typer.Context, workspace: str | None, **values: Any) -> None:
        with failures_as_messages():
            if "workspace" in declared:
                values["workspace"] = workspace or context.obj
            for name, cls in option_classes.items():
                values[name] = cls(**{field.name: values.pop(field.name) for field in fields(cls)})
            function(**values)

    parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    headings: dict[str, str | None] = {}
    for name, parameter in declared.items():
        if cls := option_classes.get(name):
            parameters += inspect.signature(cls).parameters.values()
            headings |= {field.name: cls.heading for field in fields(cls)}
        elif name != "workspace":
            parameters.append(parameter)
    parameters.append(
        inspect.Parameter("workspace", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Workspace)
    )
    set_parameters(callback, parameters)
    callback.headings = headings  # type: ignore[attr-defined]
    return callback


def set_parameters(function: Callable[..., None], parameters: list[inspect.Parameter]) -> None:
    """Give a wrapper the signature that typer is to read."""
    by_keyword = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


class CommandWithHeadings(TyperCommand):
    """Lists options under headings in plain help. Typer does so only in its boxed help, which is slow."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        headings = getattr(self.callback, "headings", {})
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or headings.get(parameter.name)
                is_argument = parameter.param_type_name == "argument"
                sections.setdefault("Arguments" if is_argument else heading or "Options", []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


@contextmanager
def failures_as_messages() -> Iterator[None]:
    """End with a message and an exit code, and no traceback, on any failure that the user can act on."""
    try:
        with memory_reported():
            yield
        sys.stdout.flush()  # so that a full disk under `> file` is reported here, and not as Python ends
    except BrokenPipeError:
        raise  # `| head` has seen enough, and typer ends quietly
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        say(f"Error: {message}", "red")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else WORK_FAILED) from None


def _message(error: Exception) -> str | None:
    """Return what to tell the user, or None for a bug, which keeps its traceback."""
    # A command that hasn't imported SQLAlchemy can't have raised its errors, and mustn't pay to import it.
    if (database := sys.modules.get("sqlalchemy.exc")) and isinstance(error, database.DatabaseError):
        return f"The database can't be used: {error.orig}. `fsl-tui doctor` checks it."
    if not isinstance(error, InputError | JobError | OSError):
        return None
    if isinstance(error, InputError) or not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if is_out_of_room(error):
        return f"Can't write {error.filename2 or error.filename or 'the output'}: {why_unwritten(error)}."
    return f"Can't use {error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
