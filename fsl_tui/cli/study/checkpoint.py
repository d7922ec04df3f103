"""The `checkpoint` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fsl_tui.cli.output import say
from fsl_tui.cli.study.common import RunNumber, with_lab
from fsl_tui.study.exchange.checkpoints import export_checkpoint
from fsl_tui.study.lab import Lab

app = typer.Typer(help="Export pre-trained weights, to use them in other code.", no_args_is_help=True)


@app.command()
@with_lab
def export(
    lab: Lab,
    run: RunNumber,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write, such as weights.safetensors.")],
) -> None:
    """Write a run's pre-trained weights as a safetensors file. It prints the Python that loads them."""
    record = lab.reader.record(run)
    lines = export_checkpoint(record, lab.files, out.expanduser())
    say(f"Wrote {record.run.arch}, pre-trained on {record.run.source} with seed {record.run.seed}, to {out}.")
    note = (
        "These are the weights before IDA, which adapts them anew in each episode. " if record.run.ida else ""
    )
    say(f"{note}These lines load it:")
    print(lines)
