"""Check that an image alone decides its features. `parts check`, `fit` and studies all use this check."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.core.errors import JobError
from fsl_tui.core.parts.contracts import globals_kept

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


def trial_pictures(size: int) -> list[Image.Image]:
    """Return the trial images as pictures."""
    return [Image.fromarray(image.numpy()) for image in (255 * trial_images(size)).byte()]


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
        changed = _differ(first[1], embed([c, image, d])[1], _SAME_SIZE)
        if any(_differ(first, embed([a, image, b]), _SAME_SIZE) for _ in range(max(repeats, changed))):
            return _RANDOM
        if changed:
            return _BY_BATCH
        try:
            alone = embed([image])
        except JobError as error:
            return _on_one_image(str(error))
    if alone.shape != first[1:2].shape:
        return _on_one_image(f"It gave the shape {tuple(alone.shape)}, not {tuple(first[1:2].shape)}.")
    return _BY_BATCH if _differ(first[1], alone[0], _OTHER_SIZE) else None


def _differ(one: Tensor, other: Tensor, share: float) -> bool:
    return one.shape != other.shape or not (one.float() - other.float()).norm() <= share * one.float().norm()


def _on_one_image(cause: str) -> str:
    return f"fails on a batch of one image. {cause} If it calls squeeze(), use flatten(1) instead"
