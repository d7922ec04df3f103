"""Notes on images that may not suit the range and channels under which they were read.

A model reads new images with the range and channels of its examples, so an answer doesn't depend on the other
images in the folder. It refuses or warns about an image that has other channels, lies far outside the range,
or comes out almost black. It also warns when:

- five or more images with over 8 bits span less than a third of what the examples did, as 10-bit files do for
  a 12-bit model;
- 16-bit images for an 8-bit model span less than two thirds of their range.

The remedy is to give the `--pixel-range` or `--channels` of the new images.
"""

from collections import Counter
from typing import NamedTuple

from PIL import Image

from fsl_tui.core.quantities import count

# Keys of an image's `info`.
DOUBT = "fsl_tui.doubt"
SPREAD = "fsl_tui.spread"  # of images that had more than 8 bits
SCALED = "fsl_tui.scaled"  # a Scale's ranges or channels have shaped it
CORRECTED = "fsl_tui.corrected"  # its colours were converted, or its pale drawing darkened


class Spread(NamedTuple):
    """One image may be dark or flat by nature. A run of them that all are is on another scale."""

    low: int  # of 255
    high: int
    least_width: float  # that `least_images` or more should span together
    least_images: int
    doubt: str


def doubt_of(image: Image.Image) -> str:
    return str(image.info.get(DOUBT, ""))


class Doubts:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._runs: dict[str, tuple[Spread, int]] = {}  # with the number of images, by their doubt

    def watch(self, name: str, image: Image.Image) -> Image.Image:
        self.add(name, doubt_of(image))
        if own := image.info.get(SPREAD):
            run, images = self._runs.get(own.doubt, (own, 0))
            wider = run._replace(low=min(run.low, own.low), high=max(run.high, own.high))
            self._runs[own.doubt] = wider, images + (not doubt_of(image))
        return image

    def add(self, name: str, doubt: str) -> None:
        if doubt:
            self._counts[doubt] += 1
            self._first.setdefault(doubt, name)

    def notes(self) -> list[str]:
        notes = []
        for doubt, images in self._counts.items():
            others = f", like {count(images - 1, 'other image')}," if images > 1 else ""
            notes.append(f"{self._first[doubt]}{others} {doubt}.")
        for run, images in self._runs.values():
            if images >= run.least_images and (width := run.high - run.low) < run.least_width:
                notes.append(
                    f"Only {width / 255:.0%} of the range is used by {count(images, 'image')} {run.doubt}."
                )
        return notes
