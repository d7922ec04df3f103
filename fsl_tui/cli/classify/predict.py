"""The `predict` command."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fsl_tui.cli.classify.options import Backbone, ModelPath, Precision
from fsl_tui.cli.common import Device, Options
from fsl_tui.cli.image_options import PixelOptions
from fsl_tui.cli.output import Format, FormatOption, print_promptly, print_rows, say
from fsl_tui.core.datasets.sort_record import unsorted_images
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import DeviceChoice

_STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class AnswerOptions(Options):
    heading = "Answers"

    verdict: Annotated[
        bool,
        Option(
            "--verdict",
            help="Add a verdict (sure, unsure, unknown or unreadable) and the novelty: how unlike the "
            "examples the image is.",
        ),
    ] = False
    precision: Precision = None
    top: Annotated[int, Option(metavar="K", min=1, help="Give the K likeliest labels.")] = 1
    explain: Annotated[
        bool, Option("--explain", help="Add the three examples that are most like the image.")
    ] = False
    sort_into: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each image into the folder of its label, below DIR.")
    ] = None
    link: Annotated[bool, Option("--link", help="With --sort-into, make links and not copies.")] = False


def predict(
    model: ModelPath,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...",
            help="Images, or folders to search. Give - to read the paths from standard input.",
        ),
    ],
    asked: AnswerOptions,
    pixels: PixelOptions,
    form: FormatOption = Format.TABLE,
    device: Device = DeviceChoice.AUTO,
    backbone: Backbone = None,
) -> None:
    """Label images with a model. It uses no workspace."""
    piped, wishes = _STANDARD_INPUT in paths and not _STANDARD_INPUT.exists(), pixels.pixels
    if asked.link and not asked.sort_into:
        raise InputError("--link needs --sort-into DIR.")
    _check_paths(paths, piped)  # before the seconds that torch takes to import
    from fsl_tui.classify import model_file
    from fsl_tui.classify.predict import FilePredictor, Predictor
    from fsl_tui.classify.sort import Sorter

    warn, loaded = partial(say, style="yellow"), model_file.load(model, device, backbone, say)
    verdict = asked.verdict or asked.precision is not None or bool(asked.sort_into and loaded.examples)
    predictor = Predictor(loaded, verdict, asked.precision, asked.top, asked.explain)
    sorter = Sorter(asked.sort_into, loaded.classes, asked.link) if asked.sort_into else None
    if caveat := predictor.caveat():
        warn(caveat)
    if sorter and not verdict:
        warn("A model of format 1 gives no verdicts, so every image goes into its label's folder.")
    search = partial(sorter.images_in if sorter else unsorted_images, notify=say)
    labeller = FilePredictor(predictor, loaded.scale.overridden(wishes), sorter, warn)

    def rows(paths: Iterable[Path]) -> Iterator[list[Any]]:
        return (_cells(row, labeller.columns, form) for row in labeller.rows(_files(paths, search)))

    def all_rows() -> Iterator[list[Any]]:
        yield from rows(paths)
        if not (labeller.n_read or verdict):  # so that no heading is printed over an empty table
            raise InputError("No image could be read.")

    if piped:  # one path at a time, since the next may not come until this one is answered
        print_promptly(labeller.columns, (row for path in _with_piped(paths) for row in rows([path])), form)
    else:
        print_rows(labeller.columns, all_rows(), form, endless=True)
    labeller.finish()
    for line in sorter.summary() if sorter else ():
        say(line)


def _check_paths(paths: list[Path], piped: bool) -> None:
    for path in paths:
        if not (path.exists() or path == _STANDARD_INPUT):
            raise InputError(f"There is no file or folder {path}.")
    notes: list[str] = []
    if not (piped or any(_files(paths, partial(unsorted_images, notify=notes.append)))):
        raise InputError(" ".join([f"There is no image in {', '.join(map(str, paths))}.", *notes]))


def _files(paths: Iterable[Path], search: Callable[[Path], Iterable[Path]]) -> Iterator[Path]:
    """Yield the paths, with each folder replaced by what `search` finds in it."""
    # Path.is_dir raises an error on a line that is too long for a name.
    return (file for path in paths for file in (search(path) if os.path.isdir(path) else [path]))  # noqa: PTH112


def _with_piped(paths: list[Path]) -> Iterator[Path]:
    """Yield the paths, with - replaced by the lines of standard input."""
    for path in paths:
        if path != _STANDARD_INPUT:
            yield path
            continue
        lines = (os.fsdecode(line).rstrip("\r\n").removeprefix("\ufeff") for line in sys.stdin.buffer)
        yield from (Path(line) for line in lines if line.strip())


def _cells(row: dict[str, Any], columns: list[str], form: Format) -> list[Any]:
    """Return a row's values. Only JSON can hold the nearest examples as a list."""
    if row.get("nearest") and form is not Format.JSON:
        row = row | {"nearest": "; ".join(f"{near['name']} ({near['label']})" for near in row["nearest"])}
    return [row[name] for name in columns]
