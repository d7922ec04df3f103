"""Notes on images that may not suit the range and channels under which they were read.

A model reads new images with the range and channels of its examples, so an answer doesn't depend on the other
images in the folder. It refuses or warns about an image that has other channels, lies far outside the range,
or comes out almost black. It also warns when:

- five or more images with over 8 bits span less than a third of what the examples did, as 10-bit files do for
  a 12-bit model;
- 16-bit images for an 8-bit model span less than two thirds of their range.

The remedy is to give the `--pixel-range` or `--channels` of the new images.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.images.raster import WHITE_OF_16_BITS, Raster
from fsl_tui.core.images.scale import PixelScale, Values, Window, span
from fsl_tui.core.quantities import count

# Keys of an image's `info`.
WARNING = "fsl_tui.warning"
SPREAD = "fsl_tui.spread"  # of images that had more than 8 bits

_ALMOST_BLACK = 16  # of 255; 12-bit values in a 16-bit range reach this
_FEWEST_TO_JUDGE = 5  # images


class Spread(NamedTuple):
    """The values that some images span. One may be dark by nature, but many in a row are on another scale."""

    low: int  # of 255
    high: int
    least_width: float  # that `least_images` or more should span together
    least_images: int
    warning: str


def warning_of(image: Image.Image) -> str:
    return str(image.info.get(WARNING, ""))


class ScaleWarnings:
    """Collects the warnings of many images into a few notes."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        self._spreads: dict[str, tuple[Spread, int]] = {}  # with the number of images, by their warning

    def watch(self, name: str, image: Image.Image) -> Image.Image:
        """Record an image's warning and spread, and return the image."""
        self.add(name, warning_of(image))
        if spread := image.info.get(SPREAD):
            joint, images = self._spreads.get(spread.warning, (spread, 0))
            wider = joint._replace(low=min(joint.low, spread.low), high=max(joint.high, spread.high))
            self._spreads[spread.warning] = wider, images + (not warning_of(image))
        return image

    def add(self, name: str, warning: str) -> None:
        if warning:
            self._counts[warning] += 1
            self._first.setdefault(warning, name)

    def notes(self) -> list[str]:
        notes = []
        for warning, images in self._counts.items():
            others = f", like {count(images - 1, 'other image')}," if images > 1 else ""
            notes.append(f"{self._first[warning]}{others} {warning}.")
        for joint, images in self._spreads.values():
            if images >= joint.least_images and (width := joint.high - joint.low) < joint.least_width:
                share = f"Only {width / 255:.0%} of the range"
                notes.append(f"{share} is used by {count(images, 'image')} {joint.warning}.")
        return notes


def find_spread(planes: list[NDArray[np.uint8]], window: Window, scale: PixelScale) -> Spread:
    """Return the span of an image's values, with the span that a run of such images should reach.

    Two bits fewer leave a quarter of the range. For 16 bits after 8 the scale is a guess, so more is asked.
    """
    low, high = int(min(map(np.min, planes))), int(max(map(np.max, planes)))
    warning = f"when {span(*window.overall)} is read as black to white"
    remedy = "If these are stored on another scale, give that with --pixel-range"
    if scale.surveyed and not scale.windows and window.overall[1] == WHITE_OF_16_BITS:
        return Spread(
            low, high, 255 * 2 / 3, 1, f"of 16 bits {warning}, and the examples had 8 bits. {remedy}"
        )
    return Spread(low, high, 255 * scale.used / 3, _FEWEST_TO_JUDGE, f"{warning}. {remedy}")


def find_warning(
    raster: Raster, indices: list[int], planes: list[NDArray[np.uint8]], window: Window, scale: PixelScale
) -> str:
    """Return why the scale may not suit this image, or an empty string."""
    if not scale.channels and not raster.is_grey_or_colour:
        return f"has {raster.channel_count} channels, unlike the other images. --channels chooses among them"
    if raster.kind is Values.BYTES:
        stretched = [other for other in scale.windows if not _is_whole(other)]
        if not stretched or scale.window(Values.BYTES):
            return ""
        return (
            f"has 8 bits and is read as it is, while the other images were stretched from "
            f"{span(*stretched[0].overall)}. It may look unlike them"
        )
    remedy = "If it was stored on another scale, give that with --pixel-range"
    black, white = window.overall
    step = max(1, min(raster.values.shape[:2]) // 64)
    sample = raster.values[::step, ::step, indices].astype(float)
    sample = sample[np.isfinite(sample) & ~np.isin(sample, [*window.no_data, raster.no_data or black])]
    margin = (white - black) / 2
    if sample.size and ((sample < black - margin) | (sample > white + margin)).mean() > 0.1:
        return f"has many values far outside {span(black, white)}, which are cut off. {remedy}"
    brightest = max(plane.max() for plane in planes)
    if scale.surveyed and not scale.windows and white > 255 and _ALMOST_BLACK < brightest <= 64:
        return f"is dark when {span(black, white)} is read as black to white. {remedy}"  # such as 14 bits
    if brightest <= _ALMOST_BLACK:
        return f"is almost black when {span(black, white)} is read as black to white. {remedy}"
    return ""


def _is_whole(window: Window) -> bool:
    """Tell whether the window runs from 0 to 1 or to the end of a bit depth, as 8-bit copies do."""
    return all(black == 0 and math.log2(white + 1).is_integer() for black, white in window.ranges)
