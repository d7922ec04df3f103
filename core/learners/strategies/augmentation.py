"""What `--set augmentation` does to the images of training classes."""

import torch
from torch import Tensor

from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import Views

TURNS = 4
# The usual one for photographs, as in Chen et al. 2019.
_CROP_AND_JITTER = Views(
    crop_scale=(0.6, 1.0),
    rotation=0,
    jitter_chance=1.0,
    saturation=0.4,
    hue=0,
    grey_chance=0,
    blur_sigma=(0.1, 0.1),
    noise=0,
)


def crop_flip(images: Tensor, stream: Stream) -> Tensor:
    """images: (images, size, size, channels)."""
    views = augment(images, _CROP_AND_JITTER, stream)
    flipped = torch.from_numpy(stream.child("flips").integers([0], (len(images),), 2)[0] == 1).to(
        images.device
    )
    return torch.where(flipped[:, None, None, None], views.flip(2), views)


def turned(pixels: Tensor, turns: Indices) -> Tensor:
    """Each of (..., size, size, channels) by its number of quarter turns. `turns` has the leading axes."""
    pixels, own = pixels.clone(), torch.from_numpy(turns).to(pixels.device)
    for number in range(1, TURNS):
        pixels[own == number] = pixels[own == number].rot90(number, (-3, -2))
    return pixels
