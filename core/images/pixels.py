"""From a picture of any size to the square of bytes that is stored (section 4.1).

The square is 40 x 40 unless `--image-size` sets another side, from 16 to 224. The resize is bilinear and
antialiased. Values are divided by 255 on use, and a grey image counts as three equal channels.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE


@dataclass(frozen=True)
class StandardImage:
    """An image at the stored size, with what an import keeps about the original."""

    pixels: NDArray[np.uint8]  # (size, size, 1 or 3)
    fingerprint: int
    original_size: int
    larger: bytes = b""  # as an image file, for the second view (larger.py)
    warning: str = ""  # why its set's scale may not suit it
    corrected: bool = False  # by appearance.py


def resized(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Resize an L or RGB image to (size, size, channels), with antialiasing. Grey keeps one channel."""
    pixels = np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)))
    grey = pixels[..., :1]
    return grey if pixels.shape[-1] == 1 or (pixels == grey).all() else pixels


def standardise(image: Image.Image, size: int) -> StandardImage:
    """Resize an image and take its fingerprint.

    The fingerprint is always taken at the default size, so that datasets of any size can be compared.
    """
    pixels = resized(image, size)
    standard = pixels if size == DEFAULT_IMAGE_SIZE else resized(image, DEFAULT_IMAGE_SIZE)
    return StandardImage(pixels, fingerprint(standard), max(image.size))


def fingerprint(pixels: NDArray[np.uint8]) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8])


def from_array(pixels: NDArray[np.uint8]) -> Image.Image:
    """Return the image for pixels of shape (height, width) or (height, width, 1 or 3)."""
    return Image.fromarray(pixels[..., 0] if pixels.ndim == 3 and pixels.shape[-1] == 1 else pixels)
