"""The `sweep` command."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.filters import NameFilter
from fsl_tui.cli.study.results import SettingFilter, name_in_results, say_if_mixed
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.sweeps import Sweep

_COLUMNS = (
    *("setting_id", "target", "regime", "strategy", "arch", "ida_recipe", "runs"),
    *("rank", "tuning", "validation_percent", "test_percent"),
)


def sweep(
    lab: Lab,
    name: NameFilter = None,
    target: Annotated[str | None, Option(metavar="NAME", help="Only this target.")] = None,
    setting: SettingFilter = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Rank the values of --set on validation classes. Only the winner's test accuracy is shown."""
    lab.wake()
    lab = lab.within(name)
    target = target and name_in_results(lab, target)
    found = [
        own
        for own in lab.sweeps()
        if target in (None, str(own.run.target)) and setting in (None, own.setting_id)
    ]
    if found or form is not Format.TABLE:
        print_sweeps(found, form)
    if not found:
        say("No finished sweep matches. Queue one with --protocol standard, repeating --set with each value.")


def print_sweeps(sweeps: Sequence[Sweep], form: Format) -> None:
    rows = (
        [
            *(own.setting_id, str(own.run.target), own.regime, own.run.variant and str(own.run.variant)),
            *(str(own.run.learner), own.run.recipe, own.runs, rank, entrant.tuning or "defaults"),
            *(entrant.validation, entrant.test if rank == 1 else None),
        ]
        for own in sweeps
        for rank, entrant in enumerate(own.ranking, 1)
    )
    print_rows(_COLUMNS, rows, form, decimals=1)
    say_if_mixed({machine for found in sweeps for machine in found.machines})
    if sweeps:
        say(
            "Only the winner's test accuracy is shown, since choosing by test accuracy gives too high a "
            "result.",
            "dim",
        )
