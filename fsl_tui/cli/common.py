"""What every command shares: the workspace, and how failures end."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fsl_tui.cli.output import say
from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.errors import InputError, JobError, is_out_of_room, why_unwritten

if TYPE_CHECKING:
    from sqlalchemy.exc import DatabaseError

WORK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

Workspace = Annotated[
    str | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help="The folder for datasets and results. Default: $FSL_TUI_HOME, else your data folder.",
    ),
]


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


@contextmanager
def failures_as_messages() -> Iterator[None]:
    try:
        with memory_reported():
            yield
        sys.stdout.flush()  # so that a full disk under `> file` is told here, and not as Python ends
    except BrokenPipeError:
        raise  # `| head` has seen enough, and typer ends quietly
    except Exception as error:
        if not isinstance(error, (InputError, JobError, OSError, *_database_errors())):
            raise
        say(f"Error: {_cause(error)}", "red")
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else WORK_FAILED) from None


def _database_errors() -> "tuple[type[DatabaseError], ...]":
    """A command that hasn't imported the database layer can't have raised one."""
    errors = sys.modules.get("sqlalchemy.exc")
    return (errors.DatabaseError,) if errors else ()


def _cause(error: Exception) -> str:
    if isinstance(error, _database_errors()):
        return f"The database can't be used: {error.orig}. `fsl-tui doctor` checks it."
    if isinstance(error, InputError) or not isinstance(error, OSError) or not error.strerror:
        return str(error)
    if is_out_of_room(error):
        return f"Can't write {error.filename2 or error.filename or 'the output'}: {why_unwritten(error)}."
    return f"Can't use {error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


@dataclass(frozen=True)
class Options:
    """Options that reach a command as one value. Its fields are annotated as typer's parameters are."""


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn `function(lab, ...)` into a command that takes --workspace, before or after its name.

    A function without `lab` opens no workspace, and only one that can `repair` opens a damaged one.
    """
    every = inspect.signature(function).parameters
    own = [parameter for name, parameter in every.items() if name != "lab"]
    groups = {
        p.name: p.annotation
        for p in own
        if inspect.isclass(p.annotation) and issubclass(p.annotation, Options)
    }

    @functools.wraps(function)
    def run(context: typer.Context, workspace: str | None, **options: Any) -> None:
        with failures_as_messages(), ExitStack() as opened:
            if "lab" in every:
                from fsl_tui.study.lab import Lab  # `predict` needn't pay for the import

                lab = Lab(workspace or context.obj, even_if_damaged="repair" in options)
                options["lab"] = opened.enter_context(lab)
            for name, group in groups.items():
                options[name] = group(**{field.name: options.pop(field.name) for field in fields(group)})
            function(**options)

    def spelt_out(parameter: inspect.Parameter) -> Iterable[inspect.Parameter]:
        group = groups.get(parameter.name)
        return inspect.signature(group).parameters.values() if group else [parameter]

    parameters = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in own for each in spelt_out(p)),
        inspect.Parameter("workspace", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Workspace),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
