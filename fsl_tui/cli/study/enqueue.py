"""Commands that start work."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.common import has_terminal
from fsl_tui.cli.dashboard import open_dashboard
from fsl_tui.cli.output import Format, FormatOption, console, print_rows, say
from fsl_tui.cli.study.demo_ending import print_demo_ending
from fsl_tui.cli.study.fetching import offer_downloads
from fsl_tui.cli.study.narrowing import offer_narrowing
from fsl_tui.cli.study.results import print_heatmaps, print_runs_of
from fsl_tui.cli.study.study_options import StudyOptions
from fsl_tui.cli.study.sweep import print_sweeps
from fsl_tui.cli.study.waiting import exit_if_stopped, explain, follow
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.quantities import count, duration
from fsl_tui.core.specs.study import Study
from fsl_tui.core.specs.study_files import read_studies
from fsl_tui.storage.tables import State
from fsl_tui.study.demo import DEMO
from fsl_tui.study.display.display import plan_line
from fsl_tui.study.display.published_table import published_table
from fsl_tui.study.jobs.plan import Plan, Receipt
from fsl_tui.study.lab import Lab
from fsl_tui.study.results import chance

_MOST_HEATMAPS = 4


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
    lab.check_device(studies[0].device)
    offer_downloads(lab, studies, agreed=download, dry_run=dry_run)
    if dry_run:
        _print_plan(lab.plan(*studies, trial=True), form)
        return
    if form is not Format.TABLE and not wait:
        say("--format has no effect without --wait or --dry-run.", "yellow")
    receipt = _submit(lab, *studies)
    if len({own.name for own in studies}) == 1:
        lab = lab.within(studies[0].name)
    if wait:
        _finish(lab, receipt, form)
    elif not receipt.plan.seconds:
        command = "heatmap" if receipt.grids else "results"
        command += f" --name {shlex.quote(lab.study)}" if lab.study else ""
        say(f"Nothing is left to compute. `fsl-tui {command}` shows the results.")
    elif hindrance := lab.hindrance:
        say(hindrance, "yellow")
    else:
        say("Follow it with `fsl-tui status --wait`, or in the dashboard: `fsl-tui`.")


def demo(
    lab: Lab,
    no_ui: Annotated[
        bool, Option("--no-ui", help="Show progress in the terminal, and don't open the dashboard.")
    ] = False,
) -> None:
    """Run a small study on the built-in datasets. It ends with what it found, and what to try next."""
    receipt = _submit(lab, DEMO)
    if no_ui or not has_terminal():
        _finish(lab, receipt, Format.TABLE)
    else:
        open_dashboard(lab)
        print_heatmaps(lab, receipt.grids)
    print_demo_ending(lab, receipt)


def _submit(lab: Lab, *studies: Study) -> Receipt:
    receipt = lab.enqueue(*studies, announce=_describe)
    explain(lab.status(receipt.job_ids).in_state(State.INFEASIBLE))
    say(plan_line(receipt.plan))
    return receipt


def _finish(lab: Lab, receipt: Receipt, form: Format) -> None:
    status = follow(lab, receipt.job_ids, next(iter(receipt.grids), None), receipt.plan.notes)
    if status.removed:
        raise JobError("The study, or a part of it, was removed while it ran.")
    if form is Format.TABLE:
        _print_outcome(lab, receipt)
    elif receipt.grids:
        print_heatmaps(lab, receipt.grids, form=form)
    else:  # published rows alone make no heatmap
        print_runs_of(lab, receipt.job_ids, form)
    ours = set(receipt.job_ids)
    if stuck := chance.warning(item for item in lab.runs() if item.run.job_id in ours):
        say(stuck, "yellow")
    exit_if_stopped(status)


def _print_outcome(lab: Lab, receipt: Receipt) -> None:
    """Several learners' heatmaps can't be set against each other, so one is drawn and all are compared."""
    grids, keys = receipt.grids, {new.run for new in receipt.plan.graph.runs}
    if not grids:
        console().print(published_table(item for item in lab.published_runs() if item.key in keys))
        return
    several = len({grid.learner for grid in grids}) > 1
    drawn = print_heatmaps(lab, grids[: 1 if several else _MOST_HEATMAPS])
    first = grids[0].setting.shared
    alike = (grid for grid in grids[len(drawn) :] if grid.setting.shared == first and not grid.ida)
    offer_narrowing(lab, [*drawn, *map(lab.heatmap, alike)])
    settings = {number for grid in grids for number in grid.setting_ids}
    if swept := [own for own in lab.sweeps() if own.setting_id in settings]:
        print()
        print_sweeps(swept, Format.TABLE)
    # A table of test accuracies would invite choosing a sweep's value by them.
    if several and not (swept and any(grid.learner.tuning for grid in grids)):
        from fsl_tui.cli.study.learner_summary import print_comparison  # pandas

        print_comparison(lab, [item for item in lab.runs() if item.key in keys])
    if len(drawn) < len(grids):
        say(f"`fsl-tui heatmap --all` prints {count(len(grids) - len(drawn), 'more heatmap')}.")


def _describe(plan: Plan) -> None:
    for note in plan.notes:
        say(note, "yellow")
    if any(study.all_targets for study in plan.studies):
        say(f"Targets: {', '.join(target.shown for target in plan.targets)}")
    if any(study.all_sources for study in plan.studies):
        say(f"Sources: {', '.join(source.shown for source in plan.sources)}")


def _print_plan(plan: Plan, form: Format) -> None:
    _describe(plan)
    print_rows(
        ["kind", "state", "seconds", "job", "reason"],
        (
            [item.job.kind, item.fate, round(item.seconds), item.job.label, item.job.infeasible]
            for item in plan.jobs
        ),
        form,
    )
    if len(plan.studies) > 1:
        for number, seconds in enumerate(plan.seconds_by_study, 1):
            say(f"[[study]] {number} adds {duration(seconds)}.")
    say(f"{plan_line(plan)} Nothing was queued.")
