"""Commands that look after a workspace."""

from typing import Annotated

import typer
from typer import Option

from fsl_tui.cli.common import WORK_FAILED
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count, size
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage.garbage import GRACE_SECONDS
from fsl_tui.study.lab import Lab


def doctor(
    workspace: str | None,
    repair: Annotated[
        bool, Option("--repair", help="Rebuild lost checkpoints, built-in data and a damaged database.")
    ] = False,
    device: Annotated[
        DeviceChoice | None,
        Option(
            case_sensitive=False,
            help="Check this device alone: run each kind of job there, and compare it with the CPU.",
        ),
    ] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Check the devices, the database and the files."""
    if device and repair:
        raise InputError("--device checks no files, so there is nothing to --repair. Use one of them.")
    if device:
        from fsl_tui.study.jobs.device_check.check import check  # torch

        rows = [[line.part, line.state.value, line.detail] for line in check(device, say)]
    else:
        say("Checking the devices, the database and the files.", "dim")
        with Lab(workspace, even_if_damaged=True) as lab:
            rows = [
                [found.part, "ok" if found.ok else "fault", found.detail] for found in lab.check_up(repair)
            ]
    print_rows(["part", "state", "detail"], rows, form)
    if device:
        say("You can send us this report as it is. It holds none of your data.")
    if faults := sum(state == "fault" for _, state, _ in rows):
        say(f"{count(faults, 'fault')} found.", "red")
        raise typer.Exit(WORK_FAILED)


def gc(
    lab: Lab,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and remove none.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Free disk space. It removes the files that no dataset or job uses, and the classifier's cache."""
    found = lab.collect_garbage(dry_run)
    gone = [garbage for garbage in found if not (garbage.too_new or garbage.held_by)]
    if gone or form is not Format.TABLE:
        print_rows(["path", "bytes", "what"], ([str(g.path), g.size, g.what] for g in gone), form)
    total = f"{count(len(gone), 'item')}, {size(sum(garbage.size for garbage in gone))}"
    say(f"{'Would remove' if dry_run else 'Removed'} {total}." if gone else "Nothing to remove.")
    if held := [garbage for garbage in found if garbage.held_by]:
        left = f"{count(len(held), 'item')}, {size(sum(garbage.size for garbage in held))}"
        say(
            f"Left {left}, which the damaged database may have referred to. Once you have all your data "
            f"back, delete {held[0].held_by} and run this again."
        )
    if new := len(found) - len(gone) - len(held):
        say(f"Left {count(new, 'item')} under {GRACE_SECONDS // 60} minutes old, which may be in use.")
