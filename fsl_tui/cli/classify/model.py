"""The `model` commands: `inspect`, `update` and `export`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fsl_tui.cli.classify.options import Backbone, GroupOptions, ModelPath, Other
from fsl_tui.cli.common import Device
from fsl_tui.cli.image_options import LayoutOptions, PixelOptions
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.progress import note, showing_progress
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.errors import InputError
from fsl_tui.core.extras import why_no_onnx
from fsl_tui.core.quantities import size
from fsl_tui.core.specs.choices import DeviceChoice
from fsl_tui.storage.files import check_output
from fsl_tui.storage.workspace import Files
from fsl_tui.tables.escaping import printable

app = Typer(help="Inspect, update and export a model that `fit` made.", no_args_is_help=True)


@app.command()
def inspect(model: ModelPath, form: FormatOption = Format.TABLE) -> None:
    """Show a model's classes, networks and estimated accuracy. CSV has only the classes."""
    from fsl_tui.classify import model_file, summary
    from fsl_tui.core.classifier.model import NEEDS_NEW_FIT

    loaded = model_file.load(model, DeviceChoice.CPU, run=False)
    facts = summary.facts(loaded)
    if form is Format.JSON:
        print(json.dumps(facts, indent=2))
        return
    print_rows(["label", "examples"], (list(row.values()) for row in facts["classes"]), form)
    if form is Format.CSV:
        return
    print()
    members = (list(row.values()) for row in facts["members"])
    print_rows(["member", "weight", "size", "licence of its weights"], members, form, decimals=3)
    print()
    versions = " and ".join(f"{package} {version}" for package, version in facts["versions"].items())
    for line in (
        *summary.estimate_lines(loaded),
        f"The file has format {facts['format']}, and was made with {versions}.",
        summary.privacy_line(loaded, model) if loaded.examples else NEEDS_NEW_FIT,
    ):
        print(printable(line))


@app.command()
def update(
    workspace: str | None,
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
    from fsl_tui.classify import model_file
    from fsl_tui.classify.examples import Reader
    from fsl_tui.classify.fit import describe_changes
    from fsl_tui.classify.fit import update as update_model
    from fsl_tui.classify.summary import privacy_line, saved_line, summary

    out, reader = out or model, Reader(note, layout.hints, pixels.pixels, **groups.given())
    turn = model_file.locked(out, note) if model.is_file() else nullcontext()  # a second update waits
    with turn, reader, showing_progress() as progress:
        old = model_file.load(model, device, backbone, note)
        if not (folder or other or old.format == 2):  # format 2 is worth writing again, with a companion
            raise InputError("Give a FOLDER of labelled images, or --other FOLDER.")
        if not folder and (layout, groups) != (LayoutOptions(), GroupOptions()):
            note("The options for labels, files and groups have no effect without a FOLDER.")
        new, suspects = update_model(Files.locate(workspace), old, reader, folder, other, progress)
        model_file.save(new, out)
    changes = describe_changes(old.require_examples(), new.require_examples())
    for line in (*changes, saved_line(new, out), *summary(new, suspects)):
        print(printable(line))
    if old.format == 2 or out != model:  # the companion is new
        print(printable(privacy_line(new, out)))


@app.command()
def export(
    model: ModelPath,
    onnx: Annotated[Path, Option("--onnx", metavar="FILE", help="The file to write.")],
    backbone: Backbone = None,
) -> None:
    """Write a model as one ONNX file, and print a program that uses it. It uses no workspace."""
    if reason := why_no_onnx():
        raise InputError(reason)
    from fsl_tui.classify import model_file
    from fsl_tui.classify.export import ONNX_FILE, export_onnx

    check_output(onnx, ONNX_FILE)
    loaded = model_file.load(model, DeviceChoice.CPU, backbone, say)
    loaded.require_examples()
    say("Tracing the model and checking its graph, which can take a minute.")
    program = export_onnx(loaded, onnx)
    say(f"Saved {as_text(str(onnx))} ({size(onnx.stat().st_size)}). This program uses it, without torch:")
    print(program, end="")
