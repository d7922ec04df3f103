"""Appendix A.4: how badly an autoencoder that knows only the target redraws a source."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.randomness import Stream
from fsl_tui.core.selection.statistics import grey
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE

_CHANNELS = (1, 16, 32, 64, 128)
_CODE = 512


class Autoencoder(nn.Module):
    """For grey images of 40 pixels, which four poolings take to 20, 10, 5 and 2."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(Stream.named("autoencoder", seed).seed)
            layers: list[nn.Module] = []
            for narrow, wide in itertools.pairwise(_CHANNELS):
                layers += [nn.Conv2d(narrow, wide, 3, padding=1), nn.LeakyReLU(), nn.MaxPool2d(2)]
            shape = (_CHANNELS[-1], DEFAULT_IMAGE_SIZE // 16, DEFAULT_IMAGE_SIZE // 16)
            flat = torch.Size(shape).numel()
            layers += [nn.Flatten(), nn.Linear(flat, _CODE), nn.Linear(_CODE, flat), nn.Unflatten(1, shape)]
            for step, (wide, narrow) in enumerate(itertools.pairwise(_CHANNELS[::-1])):
                # The first goes from 2 to 5, and each of the others doubles the side.
                layers += [nn.ConvTranspose2d(wide, narrow, 4 if step else 3, 2, padding=1 if step else 0)]
                layers += [nn.LeakyReLU() if narrow > 1 else nn.Sigmoid()]
        self.layers = nn.Sequential(*layers)

    def error(self, images: Tensor) -> Tensor:
        """Eq. 16: the reconstruction error. images: (images, 40, 40, 1 or 3) in [0, 1]."""
        pixels = grey(images)
        return F.mse_loss(self.layers(pixels), pixels)


def train(autoencoder: Autoencoder, images: Tensor, steps: int) -> None:
    optimiser = torch.optim.Adam(autoencoder.parameters(), lr=1e-3, fused=True)
    for _ in range(steps):
        optimiser.zero_grad()
        autoencoder.error(images).backward()
        optimiser.step()
