"""Backbones: from images to features.

The built-in ones start from random weights, and take images of 16 pixels or more.

- `conv4` has four blocks: a 3 x 3 convolution with 64 channels, BatchNorm, ReLU and a 2 x 2 max-pool. It
  gives 256 features at 40 pixels, and has 0.11 million weights.
- `resnet12` has four residual blocks of 64, 160, 320 and 640 filters, with leaky ReLU and no DropBlock. It
  gives 640 features, and has 12.4 million weights.
- `resnet18`, `resnet34` and `resnet50` are torchvision's (He et al. 2016), without the classifier. They give
  512, 512 and 2,048 features, and have 11.2, 21.3 and 23.5 million weights. ImageNet's stem would divide a
  small image's side by 4, so they start with one 3 x 3 convolution and no pooling, unless `small_stem` is
  false.

The ResNets end in a global average. On a CPU, they train 25 to 120 times as slowly as `conv4`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fsl_tui.core.images.pixels import resized
from fsl_tui.core.networks import soundness
from fsl_tui.core.parts.watching import LoadedPart
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE

Weights = dict[str, Tensor]
Layers = dict[int, Tensor]  # the maps of inner layers, by their numbers from 1


class Backbone(nn.Module, ABC):
    """The interface of every network: Conv-4, the ResNets, a user's module, and the published networks.

    Images are (N, height, width, 1 or 3), from 0 to 1. A network that wants them normalised does that itself.
    Features and inner layers are maps of (N, height, width, channels), and a vector is a map of 1 x 1.
    Images in bfloat16 ask for that precision, while the weights stay in float32.

    A new kind of network defines `embed` and `blocks`. The other methods have defaults that build on them.
    """

    image_size: int = DEFAULT_IMAGE_SIZE  # the side of the images that `prepare` makes
    part: LoadedPart | None = None  # the part that made its module, whose code is watched while it runs

    @abstractmethod
    def embed(self, images: Tensor) -> Tensor:
        """Return the features of images, in the images' precision."""

    @property
    @abstractmethod
    def blocks(self) -> Sequence[nn.Module]:
        """The modules that give the inner layers, in order."""

    def embed_for_update(self, images: Tensor) -> Tensor:
        """Return what `embed` does, for one backward pass. A network may have a faster way for that."""
        return self.embed(images)

    def prepare(self, pictures: Sequence[Image.Image]) -> Tensor:
        """Resize pictures of any size into a batch of images for `embed`, in float32 on the CPU."""
        shape = (self.image_size, self.image_size, 3)
        squares = [np.broadcast_to(resized(picture, self.image_size), shape) for picture in pictures]
        return torch.from_numpy(np.stack(squares)) / 255

    def embed_pictures(self, pictures: Sequence[Image.Image], device: torch.device) -> Tensor:
        """Prepare pictures, and return their features. The network must be on `device`."""
        return self.embed(self.prepare(pictures).to(device))

    def embed_layers(self, images: Tensor, numbers: Collection[int] | None = None) -> tuple[Tensor, Layers]:
        """Return the features of images, and the inner layers with these numbers, or else all of them."""
        layers: Layers = {}

        def keep(number: int, _block: nn.Module, _inputs: object, output: Tensor) -> None:
            # It is copied, since the next block may work in place.
            layers[number] = as_maps(output.clone())

        with ExitStack() as hooks:
            for number, block in enumerate(self.blocks, 1):
                if numbers is None or number in numbers:
                    hooks.enter_context(block.register_forward_hook(partial(keep, number)))
            return self.embed(images), layers

    def shape(self, image_size: int) -> tuple[int, int, int]:
        """Return the height, width and channels of an image's features. It may set evaluation mode."""
        device = next(self.eval().parameters()).device
        with torch.no_grad():
            _, height, width, channels = self.embed(
                torch.zeros(2, image_size, image_size, 3).to(device)
            ).shape
        return height, width, channels

    def runs_in(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Return whether the network works in this precision."""
        return True

    def why_unsound(self, device: torch.device, pictures: Sequence[Image.Image] = ()) -> str | None:
        """Return why an image alone doesn't decide its features, or None. It sets evaluation mode.

        The network is tried on five pictures, which are noise unless they are given.
        """
        embed = partial(self.eval().embed_pictures, device=device)
        return soundness.why_unsound(embed, pictures or soundness.trial_pictures(self.image_size))


def as_maps(output: Tensor) -> Tensor:
    """Turn a module's output of (N, channels, height, width) into maps. Any other shape becomes a vector."""
    return output.permute(0, 2, 3, 1) if output.ndim == 4 else output.flatten(1)[:, None, None]


def autocast_for(images: Tensor) -> AbstractContextManager[object]:
    """Return a context in which float32 weights compute in the precision of these images."""
    return torch.autocast(images.device.type, torch.bfloat16, enabled=images.dtype is torch.bfloat16)


def normalise(pixels: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """Standardise each channel of (N, 3, height, width)."""
    return (pixels - pixels.new_tensor(mean).view(-1, 1, 1)) / pixels.new_tensor(deviation).view(-1, 1, 1)
