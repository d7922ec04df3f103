"""The `fit` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.classify.options import BEST_DOWNLOAD, GroupOptions, LabelledPath, MemberOptions, Other
from fsl_tui.cli.common import Device
from fsl_tui.cli.image_options import LayoutOptions, PixelOptions
from fsl_tui.cli.progress import note, showing_progress
from fsl_tui.core.specs.choices import DeviceChoice, Quality
from fsl_tui.storage.workspace import Files
from fsl_tui.tables.escaping import printable


def fit(
    workspace: str | None,
    folder: LabelledPath,
    out: Annotated[Path, Option("--out", metavar="MODEL", help="The file to write.")],
    members: MemberOptions,
    groups: GroupOptions,
    layout: LayoutOptions,
    pixels: PixelOptions,
    unlabelled: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also learn from these unlabelled images of the same classes."),
    ] = None,
    other: Other = None,
    device: Device = DeviceChoice.AUTO,
) -> None:
    """Make a classifier from a few labelled images per class."""
    from fsl_tui.classify import model_file
    from fsl_tui.classify.ensemble import MemberChoice
    from fsl_tui.classify.examples import Reader
    from fsl_tui.classify.fit import fit as fit_model
    from fsl_tui.classify.summary import privacy_line, saved_line, summary

    model_file.check_destination(out)
    files, choice = Files.locate(workspace), MemberChoice(**members.given(), device=device)
    reader = Reader(note, layout.hints, pixels.pixels, **groups.given())
    with reader, showing_progress() as progress:
        model, suspects = fit_model(files, choice, reader, folder, unlabelled, other, progress)
    model_file.save(model, out)

    for line in (saved_line(model, out), *summary(model, suspects), privacy_line(model, out)):
        print(printable(line))
    if members.quality is Quality.FAST and members.dino is not False and not members.published:
        print(
            f"--quality best is often more accurate. It is slower, and needs a download of {BEST_DOWNLOAD}."
        )
