"""The `data` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from core.words import count
from fsl_tui.cli.common import command
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.lab import Lab

app = typer.Typer(help="List and add datasets.", no_args_is_help=True)


@app.command("list")
@command
def list_(lab: Lab, form: FormatOption = Format.TABLE) -> None:
    """List the datasets that are ready."""
    rows = []
    for item in lab.data.listing():
        about = item.provenance
        kind = "generated" if about.generated else "built-in" if item.builtin else "added"
        rows.append([item.name, item.classes, item.images, kind, about.domain, about.terms, about.credit])
    print_rows(["name", "classes", "images", "kind", "domain", "terms", "credit"], rows, form)


@app.command()
@command
def add(
    lab: Lab,
    path: Annotated[Path, Argument(help="An .npz file with `images` and `labels`.")],
    name: Annotated[str, Option("--name", metavar="NAME", help="What to call the dataset.")],
    domain: Annotated[str | None, Option(metavar="TEXT", help="Such as 'medical imaging'.")] = None,
) -> None:
    """Copy a dataset into the workspace."""
    added = lab.data.add(path, name, domain)
    info, assembled = added.dataset.info, added.assembled
    opening = f"{added.dataset.name} is already here" if added.was_there else f"Added {added.dataset.name}"
    print(f"{opening}: {count(len(info.class_names), 'class')}, {count(info.n_images, 'image')}.")
    if assembled.duplicates:
        say(f"Left out {count(assembled.duplicates, 'exact duplicate')}.")
    if assembled.conflicts:
        say(f"Left out {count(len(assembled.conflicts), 'image')} found under more than one label.")
    for how in added.overlaps:
        say(f"{how}, so neither can be the other's out-of-domain source.")
