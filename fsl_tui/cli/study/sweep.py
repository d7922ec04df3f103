"""The `sweep` command."""

from collections.abc import Sequence

from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.common import (
    NameFilter,
    SettingFilter,
    TargetFilter,
    dataset_in_results,
    warn_if_mixed,
    with_lab,
)
from fsl_tui.study.lab import Lab
from fsl_tui.study.results.sweeps import Sweep

_COLUMNS = (
    *("setting_id", "target", "regime", "strategy", "arch", "ida_recipe", "runs"),
    *("rank", "tuning", "validation_percent", "test_percent"),
)


@with_lab
def sweep(
    lab: Lab,
    name: NameFilter = None,
    target: TargetFilter = None,
    setting: SettingFilter = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """Rank the values of --set on validation classes. Only the winner's test accuracy is shown."""
    lab.queue.wake()
    lab = lab.within(name)
    target = target and dataset_in_results(lab, target)
    matching = [
        stored
        for stored in lab.reader.sweeps()
        if target in (None, str(stored.run.target)) and setting in (None, stored.setting_id)
    ]
    if matching or form is not Format.TABLE:
        print_sweeps(matching, form)
    if not matching:
        say("No finished sweep matches. Queue one with --protocol standard, repeating --set with each value.")


def print_sweeps(sweeps: Sequence[Sweep], form: Format) -> None:
    rows = (
        [
            *(ranked.setting_id, str(ranked.run.target), ranked.regime),
            *(ranked.run.variant and str(ranked.run.variant), str(ranked.run.learner), ranked.run.recipe),
            *(ranked.runs, rank, row.tuning or "defaults", row.validation, row.test if rank == 1 else None),
        ]
        for ranked in sweeps
        for rank, row in enumerate(ranked.ranking, 1)
    )
    print_rows(_COLUMNS, rows, form, decimals=1)
    warn_if_mixed({machine for ranked in sweeps for machine in ranked.machines})
    if sweeps:
        say(
            "Only the winner's test accuracy is shown, since choosing by test accuracy gives too high a "
            "result.",
            "dim",
        )
