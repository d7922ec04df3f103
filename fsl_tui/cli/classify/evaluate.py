"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from fsl_tui.cli.classify.model_options import (
    Backbone,
    Device,
    GroupOptions,
    LabelledPath,
    ModelPath,
    Precision,
)
from fsl_tui.cli.layout_options import LayoutOptions
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.pixel_options import PixelOptions
from fsl_tui.cli.study.fetching import note, showing_progress
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.tables.escaping import json_text

if TYPE_CHECKING:
    from fsl_tui.classify.evaluation import Evaluation

_WIDTH_OF_FILES = 80


def evaluate(
    model: ModelPath,
    folder: LabelledPath,
    layout: LayoutOptions,
    groups: GroupOptions,
    pixels: PixelOptions,
    out: Annotated[
        Path | None, Option("--out", metavar="FILE.html", help="Also write a page with the pictures.")
    ] = None,
    form: FormatOption = Format.TABLE,
    precision: Precision = None,
    device: Device = DeviceChoice.AUTO,
    backbone: Backbone = None,
) -> None:
    """Test a model on labelled images. It uses no workspace."""
    from fsl_tui.classify import (
        evaluation_page,
        files,  # torch
    )
    from fsl_tui.classify.evaluating import evaluate_path

    if out:
        evaluation_page.check_destination(out)
    hints, grouping, wishes, notes = layout.hints, groups.grouping, pixels.pixels, list[str]()

    def keep(text: str) -> None:
        notes.append(text)
        note(text)

    loaded, pictures = files.load(model, device, backbone, note), evaluation_page.PICTURES if out else 0
    with showing_progress() as progress:
        found = evaluate_path(loaded, folder, keep, hints, grouping, precision, progress, pictures, wishes)
    if out:  # first, so that `| head` doesn't lose it
        evaluation_page.write(found, out, model, folder, notes)
    _print(found, form)
    for warning in found.warnings:
        say(f"Warning: {warning}", "yellow")
    if out:
        say(f"Wrote {as_text(str(out))}.")


def _print(found: "Evaluation", form: Format) -> None:
    from fsl_tui.cli.classify import evaluation_text

    if form is Format.JSON:
        print(json_text(found.model_dump_json(indent=2)))
    elif form is Format.CSV:
        print_rows(*evaluation_text.as_rows(found), form)
    else:
        screen = Console(width=None if sys.stdout.isatty() else _WIDTH_OF_FILES)
        for section in evaluation_text.sections(found, screen.width):
            screen.print(section, "")
