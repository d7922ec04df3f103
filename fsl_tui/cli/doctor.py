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
        from fsl_tui.study.doctor.device_check import check_device  # torch

        diagnoses = list(check_device(device, say))
    else:
        with Lab(workspace, even_if_damaged=True) as lab:
            say("Checking the devices, the database and the files.", "dim")
            diagnoses = list(lab.check_up(repair))
    rows = ([diagnosis.part, diagnosis.state.value, diagnosis.detail] for diagnosis in diagnoses)
    print_rows(["part", "state", "detail"], rows, form)
    if device:
        say("You can send us this report as it is. It holds none of your data.")
    if faults := sum(not diagnosis.ok for diagnosis in diagnoses):
        say(f"{count(faults, 'fault')} found.", "red")
        raise typer.Exit(WORK_FAILED)
