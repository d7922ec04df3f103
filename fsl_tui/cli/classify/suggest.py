"""The `suggest` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsl_tui.cli.classify.options import Backbone, MemberOptions
from fsl_tui.cli.common import Device
from fsl_tui.cli.image_options import Exclude, Include, KeepAll, PixelOptions
from fsl_tui.cli.output import Format, FormatOption, print_rows
from fsl_tui.cli.progress import note, showing_progress
from fsl_tui.core.datasets.readers.options import ReadOptions, as_globs
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage.workspace import Files


def suggest(
    workspace: str | None,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Images, with or without labels.")],
    members: MemberOptions,
    pixels: PixelOptions,
    count: Annotated[int, Option(metavar="N", help="How many images to name.")] = 10,
    model: Annotated[
        Path | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Prefer images that this model is unsure of, or that are unlike its examples.",
        ),
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    keep_all: KeepAll = False,
    form: FormatOption = Format.TABLE,
    device: Device = DeviceChoice.AUTO,
    backbone: Backbone = None,
) -> None:
    """Name the images that are most worth labelling."""
    from fsl_tui.classify import model_file
    from fsl_tui.classify.ensemble import MemberChoice
    from fsl_tui.classify.examples import Reader
    from fsl_tui.classify.suggest import suggest as suggest_images

    if model and members != MemberOptions():
        raise InputError(
            "--model looks at images with the model's own networks. Drop the options for others."
        )
    if backbone and not model:
        note("--backbone has no effect without --model. To look with a network of yours, use --published.")
    hints = ReadOptions(include=as_globs(include), exclude=as_globs(exclude), keep_all=keep_all)
    choice = MemberChoice(**members.given(), device=device)
    by = model_file.load(model, device, backbone, note) if model else choice
    with Reader(note, hints, pixels.pixels) as reader, showing_progress() as progress:
        columns, rows = suggest_images(Files.locate(workspace), by, reader, folder, count, progress)
    if form is Format.CSV:  # for the user to fill in. Without it, `fit` would take another column for labels
        columns.insert(1, "label")
        for row in rows.values():
            row.insert(1, "")
    print_rows(columns, rows.values(), form)
