"""The `gc` command."""

from typing import Annotated

from typer import Option

from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.study.common import with_lab
from fsl_tui.core.quantities import count, size
from fsl_tui.storage.db.garbage import GRACE_SECONDS
from fsl_tui.study.lab import Lab


@with_lab
def gc(
    lab: Lab,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and remove none.")] = False,
    form: FormatOption = Format.TABLE,
) -> None:
    """Free disk space. It removes the files that no dataset or job uses, and the classifier's cache."""
    candidates = lab.collect_garbage(dry_run)
    gone = [garbage for garbage in candidates if not (garbage.too_new or garbage.held_by)]
    if gone or form is not Format.TABLE:
        print_rows(["path", "bytes", "what"], ([str(g.path), g.size, g.what] for g in gone), form)
    total = f"{count(len(gone), 'item')}, {size(sum(garbage.size for garbage in gone))}"
    say(f"{'Would remove' if dry_run else 'Removed'} {total}." if gone else "Nothing to remove.")
    if held := [garbage for garbage in candidates if garbage.held_by]:
        left = f"{count(len(held), 'item')}, {size(sum(garbage.size for garbage in held))}"
        say(
            f"Left {left}, which the damaged database may have referred to. Once you have all your data "
            f"back, delete {held[0].held_by} and run this again."
        )
    if new := len(candidates) - len(gone) - len(held):
        say(f"Left {count(new, 'item')} under {GRACE_SECONDS // 60} minutes old, which may be in use.")
