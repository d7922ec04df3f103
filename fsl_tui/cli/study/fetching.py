"""Progress while a dataset comes in, and the offer to download what a study lacks."""

import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.progress import BarColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from fsl_tui.cli.common import INTERRUPTED, has_terminal
from fsl_tui.cli.output import console, say
from fsl_tui.core.datasets.catalogue import Entry, find_entry
from fsl_tui.core.datasets.importing import Progress
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.core.specs.study import Study
from fsl_tui.storage.downloads import DOWNLOADING
from fsl_tui.study.lab import Lab
from fsl_tui.tables.dataset_summary import headline
from fsl_tui.tables.escaping import printable


def note(text: str) -> None:
    """A running bar takes over `sys.stderr`, and puts what is written there above itself."""
    print(printable(text), file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar in a terminal, and a line a download anywhere else."""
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
                bars.start()  # not before, since a wait for jobs may be drawing bars of its own
            bars.add_task(step, total=total, amount="")
            if step.startswith(DOWNLOADING) and not errors.is_terminal:
                say(step)
        bars.update(bars.task_ids[0], completed=done, amount=_amount(step, done, total))

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()


@contextmanager
def importing() -> Iterator[Progress]:
    """Being killed cleans up as Ctrl-C does."""
    try:
        with _terminating_as_interrupt(), showing_progress() as show:
            yield show
    except KeyboardInterrupt:
        say("Interrupted. The workspace holds no part of an unfinished import.")
        raise typer.Exit(INTERRUPTED) from None


def offer_downloads(lab: Lab, studies: Sequence[Study], agreed: bool, dry_run: bool) -> None:
    """Fetch the public datasets that the study would use, if the user agrees. Else say how to."""
    names = [name for study in studies for name in (*study.targets, *study.sources)]
    everything = any(study.all_sources or study.all_targets for study in studies)
    missing = lab.data.missing(names, everything)
    if not missing:
        return
    listed = ", ".join(f"{entry.name} ({entry.size})" for entry in missing)
    if agreed and not dry_run and is_offline():
        raise InputError(f"{OFFLINE_VARIABLE} forbids downloading {listed}. Unset it, or drop --download.")
    may_fetch = not dry_run and not is_offline() and (agreed or has_terminal())
    if may_fetch:
        _check_names(lab, names)
    if may_fetch and (agreed or typer.confirm(f"Download {listed}?", default=True, err=True)):
        for entry in missing:
            _download(lab, entry, max(DEFAULT_IMAGE_SIZE, *(study.image_size or 0 for study in studies)))
    elif everything:  # a dataset that was named speaks for itself
        command = f"fsl-tui data get {' '.join(entry.name for entry in missing)}"
        say(f"Not in this workspace: {listed}. `{command}` or --download fetches them.", "yellow")


def _check_names(lab: Lab, names: list[str]) -> None:
    """A misspelt name is better refused before the downloads than after them."""
    for member in (member for name in names for member in name.split(JOIN)):
        if not ((entry := find_entry(member)) and entry.downloads):
            lab.data.resolve(member)


def _download(lab: Lab, entry: Entry, image_size: int) -> None:
    with importing() as progress:
        dataset = lab.data.download(entry.name, image_size=image_size, progress=progress).dataset
    say(f"Added {dataset.name}: {headline(dataset.info)}. {entry.difference(dataset.info) or ''}".strip())


def _amount(step: str, done: int, total: int | None) -> str:
    if step.startswith(DOWNLOADING):
        return f"{done / 1e6:,.1f}" + (f" of {total / 1e6:,.1f} MB" if total else " MB")
    return f"{done:,} of {total:,}" if total else ""


@contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
