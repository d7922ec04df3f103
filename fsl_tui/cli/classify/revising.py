"""The commands `model inspect` and `model update`."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fsl_tui.cli.classify.model_options import Backbone, Device, GroupOptions, ModelPath, Other
from fsl_tui.cli.layout_options import LayoutOptions
from fsl_tui.cli.output import Format, FormatOption, print_rows
from fsl_tui.cli.pixel_options import PixelOptions
from fsl_tui.cli.study.fetching import note, showing_progress
from fsl_tui.cli.study.waiting import follow
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.study.lab import Lab
from fsl_tui.tables.escaping import printable


def update(
    lab: Lab,
    model: ModelPath,
    groups: GroupOptions,
    layout: LayoutOptions,
    pixels: PixelOptions,
    folder: Annotated[
        Path | None, Argument(metavar="FOLDER", help="New examples, or old ones with corrected labels.")
    ] = None,
    other: Other = None,
    out: Annotated[
        Path | None, Option("--out", metavar="MODEL", help="Write this file, and leave the old one as it is.")
    ] = None,
    device: Device = DeviceChoice.AUTO,
    backbone: Backbone = None,
) -> None:
    """Add examples or classes, and correct labels. The original images aren't needed."""
    from fsl_tui.classify import examples, files, summary, updating  # torch

    out = out or model
    with files.locked(out, note) if model.is_file() else nullcontext():  # a second update waits its turn
        old = files.load(model, device, backbone, note)
        if not (folder or other or old.format == 2):  # that is worth writing again, with a companion
            raise InputError("Give a FOLDER of labelled images, or --other FOLDER.")
        if not folder and (layout, groups) != (LayoutOptions(), GroupOptions()):
            note("The options for labels, files and groups have no effect without a FOLDER.")
        before, scale = old.named, old.scale.overridden(pixels.pixels)
        with (
            examples.of_path(folder, layout.hints, groups.grouping, note, scale, [other] if other else [])
            if folder
            else nullcontext() as given,
            examples.unlabelled_of_path(other, note, scale) as others,
            showing_progress() as progress,
        ):
            feedback = Feedback(partial(follow, lab), note, progress)
            new, doubts = updating.update(lab, old, given, feedback, others)
        files.save(new, out)
    changes = updating.Changes(before, new.kept).lines()
    moved = [summary.privacy_line(new, out)] * (old.format == 2 or out != model)
    for line in (*changes, summary.saved_line(new, out), *summary.summary(new, doubts), *moved):
        print(printable(line))


def inspect(model: ModelPath, form: FormatOption = Format.TABLE) -> None:
    """Show a model's classes, networks and estimated accuracy. CSV has only the classes."""
    from fsl_tui.classify import inspection, summary  # torch
    from fsl_tui.core.classifier import model_file
    from fsl_tui.core.classifier.model import NEEDS_NEW_FIT
    from fsl_tui.core.engine.devices import Compute

    loaded = model_file.load(model, Compute.on("cpu"), run=False)
    facts = inspection.facts(loaded)
    if form is Format.JSON:
        print(json.dumps(facts, indent=2))
        return
    print_rows(["label", "examples"], (list(own.values()) for own in facts["classes"]), form)
    if form is Format.CSV:
        return
    print()
    members = ([own["name"], own["weight"], own["size"], own["licence"]] for own in facts["members"])
    print_rows(["member", "weight", "size", "licence of its weights"], members, form, decimals=3)
    print()
    versions = " and ".join(f"{package} {version}" for package, version in facts["versions"].items())
    lines = [
        *summary.estimate_lines(loaded),
        f"The file has format {facts['format']}, and was made with {versions}.",
    ]
    for line in (*lines, NEEDS_NEW_FIT if loaded.examples is None else summary.privacy_line(loaded, model)):
        print(printable(line))
