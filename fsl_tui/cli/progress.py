"""Show the progress of work that this process does, such as reading or downloading images."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from fsl_tui.cli.common import INTERRUPTED
from fsl_tui.cli.output import console, say
from fsl_tui.core.feedback import DOWNLOADING, Progress
from fsl_tui.tables.escaping import printable


def note(text: str) -> None:
    """Print a message above a running bar. The bar takes over `sys.stderr`, and keeps itself below."""
    print(printable(text), file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """Yield a callback that draws a bar in a terminal. Anywhere else, it prints a line for each download."""
    errors = console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeRemainingColumn(),
    )
    bars = Bars(*columns, console=errors, transient=True)

    def show(step: str, done: int, total: int | None) -> None:
        if not bars.tasks or bars.tasks[0].description != step:
            for task in bars.task_ids:
                bars.remove_task(task)
            if errors.is_terminal:
                bars.start()  # not before, since a wait for jobs may be drawing other bars
            bars.add_task(step, total=total, amount="")
            if step.startswith(DOWNLOADING) and not errors.is_terminal:
                say(step)
        bars.update(bars.task_ids[0], completed=done, amount=_amount(step, done, total))

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()


def _amount(step: str, done: int, total: int | None) -> str:
    if step.startswith(DOWNLOADING):
        return f"{done / 1e6:,.1f}" + (f" of {total / 1e6:,.1f} MB" if total else " MB")
    return f"{done:,} of {total:,}" if total else ""


@contextmanager
def importing() -> Iterator[Progress]:
    """Show the progress of an import. SIGTERM interrupts it as Ctrl-C does, so that it can clean up."""
    try:
        with _sigterm_as_interrupt(), showing_progress() as show:
            yield show
    except KeyboardInterrupt:
        say("Interrupted. The workspace holds no part of an unfinished import.")
        raise typer.Exit(INTERRUPTED) from None


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
