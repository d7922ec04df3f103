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
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fsl_tui.core.errors import JobError
from fsl_tui.core.images.pixels import resized
from fsl_tui.core.parts.contracts import globals_kept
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

    @torch.no_grad()
    def shape(self, image_size: int) -> tuple[int, int, int]:
        """Return the height, width and channels of an image's features. It may set evaluation mode."""
        images = torch.zeros(2, image_size, image_size, 3).to(next(self.parameters()).device)
        _, height, width, channels = self.eval().embed(images).shape
        return height, width, channels

    def runs_in(self, device: torch.device, dtype: torch.dtype) -> bool:
        """Return whether the network works in this precision."""
        return True

    def why_unsound(self, device: torch.device, pictures: Sequence[Image.Image] = ()) -> str | None:
        """Return why an image alone doesn't decide its features, or None. It sets evaluation mode.

        The network is tried on five pictures, which are noise unless they are given.
        """
        embed = partial(self.eval().embed_pictures, device=device)
        noise = (Image.fromarray(image.numpy()) for image in (255 * trial_images(self.image_size)).byte())
        return why_unsound(embed, pictures or list(noise))


def as_maps(output: Tensor) -> Tensor:
    """Turn a module's output of (N, channels, height, width) into maps. Any other shape becomes a vector."""
    return output.permute(0, 2, 3, 1) if output.ndim == 4 else output.flatten(1)[:, None, None]


def autocast_for(images: Tensor) -> AbstractContextManager[object]:
    """Return a context in which float32 weights compute in the precision of these images."""
    return torch.autocast(images.device.type, torch.bfloat16, enabled=images.dtype is torch.bfloat16)


def normalise(pixels: Tensor, mean: Sequence[float], deviation: Sequence[float]) -> Tensor:
    """Standardise each channel of (N, 3, height, width)."""
    return (pixels - pixels.new_tensor(mean).view(-1, 1, 1)) / pixels.new_tensor(deviation).view(-1, 1, 1)


def channels_first(images: Tensor) -> Tensor:
    """Return a view of grey or colour images as (N, 3, height, width)."""
    return images.expand(-1, -1, -1, 3).permute(0, 3, 1, 2)


# Checking that an image alone decides its features. `parts check`, `fit` and studies all use this check.

T = TypeVar("T")

TRIAL_IMAGES = 5
_REPEATS = 30  # of a network that draws random numbers, since a rare dropout may not show at once
# Shares of the features' length. A batch of another size takes other kernels, which round differently.
_SAME_SIZE, _OTHER_SIZE = 1e-3, 0.1

_RANDOM = (
    "gives other features each time it sees an image: even in evaluation mode, its features are random. "
    "Give F.dropout the argument training=self.training. For a masked autoencoder such as ViT-MAE, use a "
    "version that was fine-tuned, or its weights in a plain ViT"
)
_BY_BATCH = (
    "gives an image features that depend on the others in its batch, even in evaluation mode, so an answer "
    "would change with the other images. If a BatchNorm has track_running_stats=False, drop that. In a "
    "study, --set batchnorm=support uses each episode's own statistics"
)


def trial_images(size: int) -> Tensor:
    """Return (TRIAL_IMAGES, size, size, 3) of noise from 0 to 1. Two images are dark, and two bright."""
    noise = torch.rand(TRIAL_IMAGES, size, size, 3, generator=torch.Generator().manual_seed(0))
    return torch.cat([noise[:2] / 4, noise[2:3], 1 - noise[3:] / 2])


@torch.no_grad()
def why_unsound(embed: Callable[[list[T]], Tensor], images: Sequence[T]) -> str | None:
    """Return the fault as words that follow the network's name, or None. A failure on a batch is raised.

    `embed` gives a row of features for each image, in evaluation mode. It is tried on TRIAL_IMAGES images.
    """
    a, b, image, c, d = images
    with globals_kept():
        before = torch.get_rng_state()
        first = embed([a, image, b])  # in the middle, since a layer may look only backwards or forwards
        if not first.isfinite().all():
            return None  # each caller has a message for that
        repeats = 0 if torch.equal(before, torch.get_rng_state()) else _REPEATS
        changed = differ(first[1], embed([c, image, d])[1], _SAME_SIZE)
        if any(differ(first, embed([a, image, b]), _SAME_SIZE) for _ in range(max(repeats, changed))):
            return _RANDOM
        if changed:
            return _BY_BATCH
        try:
            alone = embed([image])
        except JobError as error:
            return _on_one_image(str(error))
    if alone.shape != first[1:2].shape:
        return _on_one_image(f"It gave the shape {tuple(alone.shape)}, not {tuple(first[1:2].shape)}.")
    return _BY_BATCH if differ(first[1], alone[0], _OTHER_SIZE) else None


def differ(one: Tensor, other: Tensor, share: float) -> bool:
    """Return whether two tensors differ in shape, or by more than this share of the first one's length."""
    return one.shape != other.shape or not (one.float() - other.float()).norm() <= share * one.float().norm()


def _on_one_image(cause: str) -> str:
    return f"fails on a batch of one image. {cause} If it calls squeeze(), use flatten(1) instead"
