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
from fsl_tui.core.feedback import Feedback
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
    from fsl_tui.classify import model_store
    from fsl_tui.classify.examples import open_items
    from fsl_tui.classify.suggest import check_count, suggestion_rows
    from fsl_tui.classify.suggest import suggest as suggest_images

    check_count(count)
    if model and members != MemberOptions():
        raise InputError(
            "--model looks at images with the model's own networks. Drop the options for others."
        )
    if backbone and not model:
        note("--backbone has no effect without --model. To look with a network of yours, use --published.")
    hints = ReadOptions(include=as_globs(include), exclude=as_globs(exclude), keep_all=keep_all)
    with open_items(folder, hints, note) as items, showing_progress() as progress:
        by = model_store.load(model, device, backbone, note) if model else members.choice(device)
        feedback = Feedback(note, progress)
        suggestions = suggest_images(Files.locate(workspace), items, count, by, pixels.pixels, feedback)
    columns, rows = suggestion_rows(suggestions, items, with_guesses=model is not None)
    if (
        form is Format.CSV
    ):  # the user fills in `label`. Without it, `fit` would take another column for labels
        columns, rows = ["path", "label", *columns[1:]], [[row[0], "", *row[1:]] for row in rows]
    print_rows(columns, rows, form)
