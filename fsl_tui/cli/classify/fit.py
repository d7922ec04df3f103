"""The `fit` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.classify.model_options import (
    BEST_DOWNLOAD,
    Device,
    GroupOptions,
    LabelledPath,
    MemberOptions,
    Other,
)
from fsl_tui.cli.layout_options import LayoutOptions
from fsl_tui.cli.pixel_options import PixelOptions
from fsl_tui.cli.study.fetching import note, showing_progress
from fsl_tui.cli.study.waiting import follow
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.specs.choices import DeviceChoice, Quality
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable


def fit(
    lab: Lab,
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
    from fsl_tui.classify import examples, files, fitting  # torch
    from fsl_tui.classify.summary import privacy_line, saved_line, summary

    files.check_destination(out)
    choice = members.choice(device)
    apart = [own for own in (unlabelled, other) if own]
    with (
        examples.of_path(folder, layout.hints, groups.grouping, note, pixels.pixels, apart) as given,
        examples.unlabelled_of_path(unlabelled, note, given.scale) as pool,
        examples.unlabelled_of_path(other, note, given.scale) as others,
        showing_progress() as progress,
    ):
        feedback = Feedback(partial(follow, lab), note, progress)
        model, doubts = fitting.fit(lab, given, choice, feedback, pool, others)
    files.save(model, out)

    for line in (saved_line(model, out), *summary(model, doubts), privacy_line(model, out)):
        print(printable(line))
    if members.quality is Quality.FAST and members.dino is not False and not members.published:
        print(
            f"--quality best is often more accurate. It is slower, and needs a download of {BEST_DOWNLOAD}."
        )
