"""The `model export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fsl_tui.cli.classify.model_options import Backbone, ModelPath
from fsl_tui.cli.output import say
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.quantities import size
from fsl_tui.core.specs.choices import DeviceChoice


def export(
    model: ModelPath,
    onnx: Annotated[Path, Option("--onnx", metavar="FILE", help="The file to write.")],
    backbone: Backbone = None,
) -> None:
    """Write a model as one ONNX file, and print a program that uses it. It uses no workspace."""
    from fsl_tui.classify import exporting, files  # torch

    exporting.check_destination(onnx)
    loaded = files.load(model, DeviceChoice.CPU, backbone, say)
    if loaded.examples:  # else it is refused
        say("Tracing the model and checking its graph, which can take a minute.")
    program = exporting.export_onnx(loaded, onnx)
    say(f"Saved {as_text(str(onnx))} ({size(onnx.stat().st_size)}). This program uses it, without torch:")
    print(program, end="")
