"""The options that say how to read images with more than 8 bits, or with channels other than colours."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from fsl_tui.cli.common import Options
from fsl_tui.core.images.scale import PixelWishes


@dataclass(frozen=True)
class PixelOptions(Options):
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
    def pixels(self) -> PixelWishes:
        return PixelWishes.of(self.channels, self.pixel_range)
