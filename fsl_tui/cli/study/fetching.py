"""Progress while a dataset comes in, and the offer to download what a study lacks."""

from collections.abc import Sequence

import typer

from fsl_tui.cli.common import has_terminal
from fsl_tui.cli.output import say
from fsl_tui.cli.progress import importing as importing  # forward
from fsl_tui.cli.progress import note as note  # forward
from fsl_tui.cli.progress import showing_progress as showing_progress  # forward
from fsl_tui.core.datasets.catalogue import Entry, find_entry
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.runs import JOIN
from fsl_tui.core.specs.study import Study
from fsl_tui.study.lab import Lab
from fsl_tui.tables.dataset_summary import headline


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
