"""The named sets of features that members give, which are all that the head sees, and their pooling."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

CLASSICAL, PIXELS, DINO, SIGLIP = "classical features", "pixels", "DINOv2", "SigLIP 2"
ENCODER = "encoder of "  # begins the name of a member that was pre-trained here
OUTPUT = "output"  # the layer that a published network ends in

# Gaussian windows over an image: how many along one side, and their standard deviation as a share of it.
WINDOWS = {
    "whole": (1, 99.0),
    "middle": (1, 0.18),
    "centre": (1, 0.07),  # where the subject of a crop around a defect or a cell is
    "grid": (4, 0.125),  # tells what is where, with some tolerance of shifts
    "fine grid": (6, 0.083),
}


class FeatureSet(NamedTuple):
    """Names one vector that a member gives for each image."""

    member: str
    layer: str

    @property
    def published(self) -> bool:
        return self.member not in (CLASSICAL, PIXELS) and not self.member.startswith(ENCODER)


Features = dict[FeatureSet, Tensor]  # (images, dimensions). Those of examples are kept as float16


def rows(features: Features, which: Tensor) -> Features:
    """Return the features of some images, which are given by number or as a mask."""
    return {key: values[which] for key, values in features.items()}


def joined(*parts: Features) -> Features:
    """Return the features of several groups of images as one."""
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def centred(values: Tensor, centre: Tensor) -> Tensor:
    """Subtract the centre, and return float32 points of length 1."""
    return F.normalize(values - centre, dim=1)


def unit_vectors(values: Tensor) -> Tensor:
    """Flatten each image's values into a vector of length 1."""
    return F.normalize(values.flatten(1), dim=1)


def pooled(maps: Tensor, windows: Iterable[str]) -> dict[str, Tensor]:
    """Average maps of (images, height, width, channels) in each window: (images, windows, channels)."""
    _, height, width, _ = maps.shape
    weights = {name: _window_weights(name, height, width) for name in windows}
    means = torch.cat(list(weights.values())).to(maps.device) @ maps.flatten(1, 2)
    return dict(zip(weights, means.split(list(map(len, weights.values())), dim=1), strict=True))


def rescaled(pixels: Tensor, side: int) -> Tensor:
    """Resize squares of (images, 3, ...) with antialiasing, by matrix products, which any runtime has."""
    if pixels.shape[-1] == side:
        return pixels
    weights = _resampling(pixels.shape[-1], side).to(pixels.device)
    return weights.T @ pixels @ weights


@cache
def _resampling(old: int, new: int) -> Tensor:
    return F.interpolate(torch.eye(old)[None, None], (old, new), mode="bilinear", antialias=True)[0, 0]


@cache
def _window_weights(name: str, height: int, width: int) -> Tensor:
    """Return (windows, height x width). Each window's weights add up to 1."""
    count, deviation = WINDOWS[name]

    def along(side: int) -> Tensor:
        centres, places = ((torch.arange(n) + 0.5) / n for n in (count, side))
        return (-(((places - centres[:, None]) / deviation) ** 2) / 2).softmax(1)

    return torch.kron(along(height), along(width))
