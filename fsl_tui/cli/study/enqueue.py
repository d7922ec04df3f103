"""The `enqueue` command."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fsl_tui.cli.common import has_terminal
from fsl_tui.cli.output import Format, FormatOption, console, print_rows, say
from fsl_tui.cli.progress import importing
from fsl_tui.cli.study.common import with_lab
from fsl_tui.cli.study.heatmap import offer_a_race, print_cells, print_heatmaps, print_networks
from fsl_tui.cli.study.results import print_runs
from fsl_tui.cli.study.study_options import StudyOptions
from fsl_tui.cli.study.sweep import print_sweeps
from fsl_tui.cli.study.waiting import exit_if_stopped, follow, print_races, print_reasons
from fsl_tui.core.datasets.catalogue import find_entry
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import OFFLINE_VARIABLE, is_offline
from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.choices import SELF
from fsl_tui.core.specs.runs import JOIN, RunKey
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.storage.db.reading import Grid
from fsl_tui.storage.db.tables import State
from fsl_tui.study.display.phrases import plan_line
from fsl_tui.study.lab import Lab
from fsl_tui.study.planning.plan import Plan, Receipt, check_device
from fsl_tui.study.results.labels import chance_warning
from fsl_tui.tables.dataset_summary import headline

_MOST_HEATMAPS = 4


@with_lab
def enqueue(
    lab: Lab,
    options: StudyOptions,
    study: Annotated[
        Path | None,
        Option(
            metavar="FILE.toml", help="Take the options from a file. Options on the command line override it."
        ),
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="PART", help="Allow the code of this part, which the study file names, to run."),
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Download the public datasets that the study needs, without asking.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the jobs and the estimated time, and queue nothing.")
    ] = False,
    wait: Annotated[bool, Option("--wait", help="Show progress, then the heatmap.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Queue a study, which runs in the background.

    --target, --source, --arch, --backbone, --head, --published, --way, --shot, --strategy, --clusters and
    --ida-recipe may repeat, and every combination is run. The Untrained and No-PT baselines are added, and
    whatever is cached is reused.

    A PART is FILE.py:Name, or a name that `fsl-tui parts` lists. Naming it here lets its code run.
    """
    if allow and not study:
        raise InputError("--allow is for the parts of a study file. A part that you name here needs none.")
    copies = [manifest.part for manifest in lab.parts.manifests()]
    studies = (
        read_studies(study, options.given(), allow or (), copies) if study else [Study(**options.given())]
    )
    check_device(studies[0].device)
    _offer_downloads(lab, studies, agreed=download, dry_run=dry_run)
    if dry_run:
        _print_plan(lab.plan(*studies, trial=True), form)
        return
    if form is not Format.TABLE and not wait:
        say("--format has no effect without --wait or --dry-run.", "yellow")
    receipt = submit(lab, *studies)
    if len({queued.name for queued in studies}) == 1:
        lab = lab.within(studies[0].name)
    if wait:
        wait_and_print(lab, receipt, form)
    elif not receipt.plan.seconds:
        command = "heatmap" if receipt.grids else "heatmap --networks"
        command += f" --name {shlex.quote(lab.study)}" if lab.study else ""
        say(f"Nothing is left to compute. `fsl-tui {command}` shows the results.")
    elif hindrance := lab.queue.hindrance:
        say(hindrance, "yellow")
    else:
        say("Follow it with `fsl-tui status --wait`, or in the dashboard: `fsl-tui`.")


def submit(lab: Lab, *studies: Study) -> Receipt:
    """Queue studies, and say what they add and what can't be run."""
    receipt = lab.enqueue(*studies, announce=_print_notes)
    print_reasons(lab.status(receipt.job_ids).in_state(State.INFEASIBLE))
    say(plan_line(receipt.plan))
    return receipt


def wait_and_print(lab: Lab, receipt: Receipt, form: Format) -> None:
    """Follow the queued jobs to their end, and print the results."""
    status = follow(lab, receipt.job_ids, next(iter(receipt.grids), None), receipt.plan.notes)
    if status.removed:
        raise JobError("The study, or a part of it, was removed while it ran.")
    keys, grids = {new.run for new in receipt.plan.graph.runs}, receipt.grids
    if raced := [key for race in status.races for key in race.longer_runs or race.runs]:
        more, its_grids = lab.reader.in_every_seed(raced)
        moved = any(race.longer_runs for race in status.races)  # to a setting with more episodes
        keys, grids = (more, its_grids) if moved else (keys | more, grids)
    if form is Format.TABLE:
        _print_outcome(lab, keys, grids, offer=not raced)
    elif grids:
        print_cells(lab, grids, form)
    else:  # without sources, each run is a row
        print_runs(lab, {"job_id": receipt.job_ids}, form)
    job_ids = set(receipt.job_ids)
    if stuck := chance_warning(item for item in lab.reader.runs() if item.run.job_id in job_ids):
        say(stuck, "yellow")
    print_races(status)
    exit_if_stopped(status)


def _print_outcome(lab: Lab, keys: Collection[RunKey], grids: Sequence[Grid], offer: bool) -> None:
    """Print the study's heatmaps. Those of different learners aren't comparable, so they get a table."""
    if not grids:
        print_networks(lab, keys)
        return
    several = len({grid.learner for grid in grids}) > 1
    drawn = print_heatmaps(lab, grids[: 1 if several else _MOST_HEATMAPS])
    if offer:
        offer_a_race(lab, drawn)
    settings = {number for grid in grids for number in grid.setting_ids}
    if swept := [sweep for sweep in lab.reader.sweeps() if sweep.setting_id in settings]:
        print()
        print_sweeps(swept, Format.TABLE)
    # A table of test accuracies would invite choosing a sweep's value by them.
    if several and not (swept and any(grid.learner.tuning for grid in grids)):
        from fsl_tui.study.display.learners import learner_summary  # pandas

        out, runs = console(), [run for run in lab.reader.runs() if run.key in keys]
        for part in learner_summary(runs, lab.reader.accuracies, out.width):
            out.print()
            out.print(part)
    if len(drawn) < len(grids):
        say(f"`fsl-tui heatmap --all` prints {count(len(grids) - len(drawn), 'more heatmap')}.")


def _print_notes(plan: Plan) -> None:
    for note in plan.notes:
        say(note, "yellow")
    if any(study.all_targets for study in plan.studies):
        say(f"Targets: {', '.join(target.shown for target in plan.targets)}")
    if any(study.all_sources for study in plan.studies):
        say(f"Sources: {', '.join(source.shown for source in plan.sources)}")


def _print_plan(plan: Plan, form: Format) -> None:
    _print_notes(plan)
    rows = (
        [planned.job.kind, planned.fate, round(planned.seconds), planned.job.label, planned.job.infeasible]
        for planned in plan.jobs
    )
    print_rows(["kind", "state", "seconds", "job", "reason"], rows, form)
    if len(plan.studies) > 1:
        for number, seconds in enumerate(plan.seconds_by_study, 1):
            say(f"[[study]] {number} adds {duration(seconds)}.")
    say(f"{plan_line(plan)} Nothing was queued.")


def _offer_downloads(lab: Lab, studies: Sequence[Study], agreed: bool, dry_run: bool) -> None:
    """Download the public datasets that the studies lack, if the user agrees. Otherwise say how to."""
    names = [name for study in studies for name in (*study.targets, *study.sources) if name.lower() != SELF]
    everything = any(study.all_sources or study.all_targets for study in studies)
    missing = lab.data.missing(names, everything)
    if not missing:
        return
    listed = ", ".join(f"{entry.name} ({entry.size})" for entry in missing)
    if agreed and not dry_run and is_offline():
        raise InputError(f"{OFFLINE_VARIABLE} forbids downloading {listed}. Unset it, or drop --download.")
    may_fetch = not dry_run and not is_offline() and (agreed or has_terminal())
    if may_fetch:
        for member in (member for name in names for member in name.split(JOIN)):
            if not ((known := find_entry(member)) and known.downloads):
                lab.data.resolve(member)  # a misspelt dataset is refused now, and not after the downloads
    if may_fetch and (agreed or typer.confirm(f"Download {listed}?", default=True, err=True)):
        size = max(
            DEFAULT_IMAGE_SIZE, *(study.image_size or 0 for study in studies if not study.only_published)
        )
        for entry in missing:
            with importing() as progress:
                added = lab.data.download(entry.name, image_size=size, progress=progress).dataset
            say(f"Added {added.name}: {headline(added.info)}. {entry.difference(added.info) or ''}".strip())
    elif everything:  # a dataset that was named gets its own error when the study is planned
        command = f"fsl-tui data get {' '.join(entry.name for entry in missing)}"
        say(f"Not in this workspace: {listed}. `{command}` or --download fetches them.", "yellow")
