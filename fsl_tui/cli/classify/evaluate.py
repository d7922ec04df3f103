"""The `evaluate` command."""

import sys
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from fsl_tui.cli.classify.options import Backbone, GroupOptions, LabelledPath, ModelPath, Precision
from fsl_tui.cli.common import Device
from fsl_tui.cli.image_options import LayoutOptions, PixelOptions
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.progress import note, showing_progress
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.tables.escaping import json_text
from fsl_tui.tables.terminal import PAGE_WIDTH


def evaluate(
    model: ModelPath,
    folder: LabelledPath,
    groups: GroupOptions,
    layout: LayoutOptions,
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
    from fsl_tui.classify import evaluation_report as report
    from fsl_tui.classify import model_file
    from fsl_tui.classify.evaluate import evaluate as evaluate_model
    from fsl_tui.classify.examples import Reader

    if out:
        report.check_page_destination(out)
    notes: list[str] = []

    def note_and_keep(text: str) -> None:
        notes.append(text)  # for the page
        note(text)

    reader = Reader(note_and_keep, layout.hints, pixels.pixels, **groups.given())
    loaded, pictures = model_file.load(model, device, backbone, note), report.PAGE_PICTURES if out else 0
    if loaded.examples and loaded.examples.why_unnamed:
        note_and_keep(
            "Without the model's companion file, cropped or shifted copies of its examples count as new."
        )
    with reader, showing_progress() as progress:
        labelled = reader.labelled(folder, loaded.scale, for_testing=True)
        evaluation = evaluate_model(loaded, labelled.images, labelled.labels, precision, progress, pictures)
    if out:  # first, so that `| head` doesn't lose it
        report.write_page(evaluation, out, model, folder, notes)

    if form is Format.JSON:
        print(json_text(evaluation.model_dump_json(indent=2)))
    elif form is Format.CSV:
        print_rows(*report.csv_rows(evaluation), form)
    else:
        screen = Console(width=None if sys.stdout.isatty() else PAGE_WIDTH)
        for section in report.sections(evaluation, screen.width):
            screen.print(section, "")
    for warning in evaluation.warnings:
        say(f"Warning: {warning}", "yellow")
    if out:
        say(f"Wrote {as_text(str(out))}.")
