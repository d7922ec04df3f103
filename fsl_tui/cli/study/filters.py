"""Options that narrow what a command reads."""

from typing import Annotated

from typer import Option

# Pass it to `Lab.within`.
NameFilter = Annotated[str | None, Option("--name", metavar="NAME", help="Only this study.")]
