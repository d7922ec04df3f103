"""The options that say how to read a user's images, for every command that does."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from fsl_tui.cli.common import Options
from fsl_tui.core.datasets.items import Layout
from fsl_tui.core.datasets.readers.options import ReadOptions, as_globs
from fsl_tui.core.images.scale import ScaleOptions

Include = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Read only matching images or folders, such as '*.png'. May be repeated."),
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Leave out matching files or folders, such as 'masks'. May be repeated."),
]
KeepAll = Annotated[
    bool,
    Option("--keep-all", help="Also read files that look like masks, copies or folders of unsorted images."),
]


@dataclass(frozen=True)
class LayoutOptions(Options):
    heading = "Finding images and labels"

    layout: Annotated[
        Layout | None, Option(case_sensitive=False, help="Where the labels are. By default this is detected.")
    ] = None
    label_pattern: Annotated[
        str | None, Option(metavar="REGEX", help=r"Finds the label in a file's name, such as '^(.+)_\d+$'.")
    ] = None
    label_column: Annotated[
        str | None, Option(metavar="COLUMN", help="The heading or number of a table's column of labels.")
    ] = None
    include: Include = None
    exclude: Exclude = None
    keep_all: KeepAll = False
    allow_outside: Annotated[
        bool, Option("--allow-outside", help="Let a table name images outside its own folder.")
    ] = False

    @property
    def hints(self) -> ReadOptions:
        globs: dict[str, Any] = {"include": as_globs(self.include), "exclude": as_globs(self.exclude)}
        return ReadOptions(**vars(self) | globs)


@dataclass(frozen=True)
class PixelOptions(Options):
    """How to read images with more than 8 bits, or with channels other than colours."""

    heading = "Reading pixels"

    channels: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="The channels to read, counted from 1. For example, 2 reads one as grey, and 4,3,2 reads "
            "three as red, green and blue.",
        ),
    ] = None
    pixel_range: Annotated[
        str | None,
        Option(
            metavar="BLACK,WHITE",
            help="The pixel values of black and white, such as 0,4095. By default they are detected, or "
            "taken from the model.",
        ),
    ] = None

    @property
    def pixels(self) -> ScaleOptions:
        return ScaleOptions.of(self.channels, self.pixel_range)
