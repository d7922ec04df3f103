"""The `doctor` command."""

from typing import Annotated

import typer
from typer import Option

from fsl_tui.cli.common import WORK_FAILED
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.core.errors import InputError
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice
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
