"""The `predict` command."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from PIL.Image import Image
from typer import Argument, Option

from fsl_tui.cli.classify.model_options import Backbone, Device, ModelPath, Precision
from fsl_tui.cli.common import Options
from fsl_tui.cli.output import Format, FormatOption, print_rows, say
from fsl_tui.cli.pixel_options import PixelOptions
from fsl_tui.cli.streaming import print_promptly
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.datasets.sort_record import unsorted_images
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.doubts import Doubts
from fsl_tui.core.images.imagefile import UnreadableImage, open_image
from fsl_tui.core.images.scale import Scale
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.choices import DeviceChoice

if TYPE_CHECKING:
    from fsl_tui.classify.predicting import Predictor, Row
    from fsl_tui.classify.sorting import Sorter

_STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class AnswerOptions(Options):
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
    for path in paths:
        if not (path.exists() or path == _STANDARD_INPUT):
            raise InputError(f"There is no file or folder {path}.")
    notes: list[str] = []
    if not (piped or any(_files(paths, partial(unsorted_images, notify=notes.append)))):
        raise InputError(" ".join([f"There is no image in {', '.join(map(str, paths))}.", *notes]))
    from fsl_tui.classify.files import load  # torch
    from fsl_tui.classify.predicting import Predictor
    from fsl_tui.classify.sorting import Sorter
    from fsl_tui.classify.summary import promise_note

    loaded = load(model, device, backbone, say)
    verdict = asked.verdict or asked.precision is not None or bool(asked.sort_into and loaded.examples)
    predictor = Predictor(loaded, verdict, asked.precision, asked.top, asked.explain)
    sorter = Sorter(asked.sort_into, loaded.classes, asked.link) if asked.sort_into else None
    if verdict and (caveat := promise_note(loaded, asked.precision)):
        say(caveat, "yellow")
    if sorter and not verdict:
        say("A model of format 1 gives no verdicts, so every image goes into its label's folder.", "yellow")

    search = partial(sorter.images_in if sorter else unsorted_images, notify=say)
    run = _Run(predictor, loaded.scale.overridden(wishes), sorter, form)
    if piped:  # one at a time, since the next may not come until this one is answered
        rows = (row for path in _typed(paths) for row in run.rows(_files([path], search)))
        print_promptly(run.columns, rows, form)
    else:
        print_rows(run.columns, run.all_rows(_files(paths, search)), form, endless=True)
    run.report()


def _files(paths: Iterable[Path], search: Callable[[Path], Iterable[Path]]) -> Iterator[Path]:
    # Path.is_dir raises an error on a line that is too long for a name.
    return (file for path in paths for file in (search(path) if os.path.isdir(path) else [path]))  # noqa: PTH112


def _typed(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        if path != _STANDARD_INPUT:
            yield path
            continue
        lines = (os.fsdecode(line).rstrip("\r\n").removeprefix("\ufeff") for line in sys.stdin.buffer)
        yield from (Path(line) for line in lines if line.strip())


class _Run:
    def __init__(self, predictor: "Predictor", scale: Scale, sorter: "Sorter | None", form: Format) -> None:
        self._predictor, self._scale, self._sorter, self._form = predictor, scale, sorter, form
        self._read = self._unreadable = 0
        self._doubts = Doubts()
        self.columns = ["path", *predictor.columns]

    def rows(self, files: Iterable[Path]) -> Iterator[list[Any]]:
        waiting: deque[tuple[Path, bool]] = deque()  # the files without a row yet, and whether each was read

        def images() -> Iterator[Image]:
            for file in files:
                try:
                    image = open_image(file, self._scale)
                except UnreadableImage as error:
                    self._unreadable += 1
                    waiting.extend([(file, False)] * self._predictor.verdict)
                    say(str(error), "yellow")
                else:
                    self._read += 1
                    waiting.append((file, True))
                    yield self._doubts.watch(as_text(str(file)), image)

        def unread() -> Iterator[list[Any]]:
            while waiting and not waiting[0][1]:
                yield self._cells(waiting.popleft()[0], self._predictor.unreadable())

        for row in self._predictor.rows(images()):
            yield from unread()
            file = waiting.popleft()[0]
            if self._sorter:
                self._sorter.place(file, row["label"], row.get("verdict", "sure"))
            yield self._cells(file, row)
        yield from unread()

    def all_rows(self, files: Iterable[Path]) -> Iterator[list[Any]]:
        """Without a row to show, it fails before a table's heading is printed."""
        yield from self.rows(files)
        if not (self._read or self._predictor.verdict):
            raise InputError("No image could be read.")

    def report(self) -> None:
        for note in self._doubts.notes():
            say(note, "yellow")
        if self._unreadable and not self._read:
            raise InputError("No image could be read.")
        if self._unreadable:
            unread = count(self._unreadable, "file")
            say(f"Labelled {count(self._read, 'image')}, and couldn't read {unread}.", "yellow")
        for line in self._sorter.summary() if self._sorter else ():
            say(line)

    def _cells(self, file: Path, row: "Row") -> list[Any]:
        if row.get("nearest") and self._form is not Format.JSON:
            row = row | {"nearest": "; ".join(f"{own['name']} ({own['label']})" for own in row["nearest"])}
        return [as_text(str(file)), *(row[name] for name in self.columns[1:])]
