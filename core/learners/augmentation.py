"""Make random views of a batch of images on the device, with parameters drawn for each image.

A view is never flipped, because orientation carries meaning in scripts, scores and scans (section 4.2). Only
`--set augmentation` flips or turns images, through `crop_flip` and `turned`.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.specs.jobs import Views

Uniform = Callable[[float, float], Tensor]  # draws one number between two limits for each image

_DRAWS = 13  # for each image
_RGB_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))


TURNS = 4
# The usual augmentation for photographs, as in Chen et al. 2019.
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


def augment(images: Tensor, views: Views, *streams: Stream) -> Tensor:
    """Return one view of each image. Both are (images, size, size, 1 or 3), in [0, 1].

    Several streams share the images equally, and each share comes out as it would alone.
    """
    device, share = images.device, len(images) // len(streams)
    generators = [torch.Generator(device).manual_seed(stream.seed) for stream in streams]
    draws = iter(torch.cat([torch.rand(_DRAWS, share, generator=g, device=device) for g in generators], 1))

    def uniform(low: float, high: float) -> Tensor:
        draw: Tensor = next(draws)
        return low + (high - low) * draw

    maps = _crop_and_turn(images.permute(0, 3, 1, 2).float(), views, uniform)
    maps = _blur(_recolour(maps, views, uniform), uniform(*views.blur_sigma))
    noise = [torch.randn(share, *maps.shape[1:], generator=g, device=device) for g in generators]
    maps.add_(torch.cat(noise), alpha=views.noise)
    return maps.clamp_(0, 1).to(images.dtype).permute(0, 2, 3, 1).contiguous()


def crop_flip(images: Tensor, stream: Stream) -> Tensor:
    """Crop and jitter each image, and mirror about half of them. images: (images, size, size, channels)."""
    views = augment(images, _CROP_AND_JITTER, stream)
    coins = stream.child("flips").integers([0], (len(images),), 2)[0]
    flipped = torch.from_numpy(coins == 1).to(images.device)
    return torch.where(flipped[:, None, None, None], views.flip(2), views)


def turned(pixels: Tensor, turns: Indices) -> Tensor:
    """Rotate images of (..., size, size, channels) by quarter turns. `turns` has the leading axes."""
    pixels, quarters = pixels.clone(), torch.from_numpy(turns).to(pixels.device)
    for number in range(1, TURNS):
        pixels[quarters == number] = pixels[quarters == number].rot90(number, (-3, -2))
    return pixels


def _crop_and_turn(maps: Tensor, views: Views, uniform: Uniform) -> Tensor:
    """Crop, resize and rotate in one resampling. Corners that come from outside repeat the edge."""
    area = uniform(*views.crop_scale)
    # The widest shape at which a crop of this area still fits in the image.
    ratio = (uniform(-1, 1) * (-area.log()).clamp(max=math.log(views.crop_ratio))).exp()
    width, height = (area * ratio).sqrt(), (area / ratio).sqrt()
    angle = uniform(-1, 1) * math.radians(views.rotation)
    cos, sin = angle.cos(), angle.sin()
    x, y = uniform(-1, 1) * (1 - width), uniform(-1, 1) * (1 - height)
    placing = torch.stack([width * cos, -width * sin, x, height * sin, height * cos, y], dim=1).view(-1, 2, 3)
    grid = F.affine_grid(placing, list(maps.shape), align_corners=False)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def _recolour(maps: Tensor, views: Views, uniform: Uniform) -> Tensor:
    """Jitter brightness, contrast, saturation and hue, in that order. Make some images grey or inverted."""
    jittered = uniform(0, 1) < views.jitter_chance

    def change(strength: float) -> Tensor:
        return uniform(-strength, strength) * jittered

    brightness, contrast = (1 + change(s)[:, None, None, None] for s in (views.brightness, views.contrast))
    saturation = (1 + change(views.saturation)) * (uniform(0, 1) >= views.grey_chance)
    hue = 2 * math.pi * change(views.hue)
    maps = (maps * brightness).clamp_(0, 1)
    colour = maps.shape[1] == 3
    to_yiq, from_yiq = _yiq(maps.device)
    mean = maps.mean((2, 3)) @ to_yiq[0] if colour else maps.mean((1, 2, 3))
    maps = torch.lerp(mean[:, None, None, None], maps, contrast).clamp_(0, 1)
    if colour:
        # In YIQ, saturation scales the two chroma axes and hue turns them, so one matrix does both.
        turn = torch.eye(3, device=maps.device).repeat(len(maps), 1, 1)
        cos, sin = saturation * hue.cos(), saturation * hue.sin()
        turn[:, 1:, 1:] = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
        maps = (from_yiq @ turn @ to_yiq @ maps.flatten(2)).view(maps.shape).clamp_(0, 1)
    if views.invert_chance:
        maps = torch.where((uniform(0, 1) < views.invert_chance)[:, None, None, None], 1 - maps, maps)
    return maps


@cache
def _yiq(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the matrices to YIQ and back. They are cached, since a copy to a GPU waits for its work."""
    to_yiq = torch.tensor(_RGB_TO_YIQ)
    return to_yiq.to(device), to_yiq.inverse().to(device)


def _blur(maps: Tensor, sigma: Tensor) -> Tensor:
    """Apply a 3 x 3 Gaussian blur, along the rows and then the columns."""
    side = torch.exp(-0.5 / sigma**2)[:, None, None, None]
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    rows = torch.addcmul(padded[..., 1:-1], side, padded[..., :-2] + padded[..., 2:])
    both = torch.addcmul(rows[..., 1:-1, :], side, rows[..., :-2, :] + rows[..., 2:, :])
    return both.div_((1 + 2 * side) ** 2)
