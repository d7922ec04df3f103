"""The probe, which is not in the paper: how well a trained encoder separates the target's support images.

For each image, take the distance to the nearest other class mean, minus the distance to its own class's mean
without it, and divide by its mean distance. The score is the mean sigmoid of 10 times that. An image that is
alone in its class gets four augmented views beside it.

A published network has no descriptors, so only the probe compares it with the datasets: on the same images,
each at its own resolution, and without the classes that have one image. Under another method, the first
dataset is pre-trained and probed for this, and the networks are ranked before it or last.
"""

from collections.abc import Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.augmentation import augment
from fsl_tui.core.learners.recipes import AUGMENTED_VIEWS
from fsl_tui.core.randomness import Stream

SLOPE = 10.0
_VIEWS_OF_A_LONE_IMAGE = 4


def with_views_of_lone_images(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Add augmented views of each image that is alone in its class, so that one can be left out."""
    alone = (labels.bincount()[labels] == 1).nonzero()[:, 0].repeat(_VIEWS_OF_A_LONE_IMAGE)
    if len(alone) == 0:
        return images, labels
    views = augment(images[alone], AUGMENTED_VIEWS, Stream.named("company"))
    return torch.cat([images, views]), torch.cat([labels, labels[alone]])


def held_out_distances(features: Tensor, labels: Tensor) -> Tensor:
    """Return the distance from each image to each class mean. Its class's mean is taken without it.

    features: (images, dimensions). Every class from 0 up has at least two images.
    """
    member = F.one_hot(labels).to(features.dtype)
    sizes = member.sum(0)
    distances = torch.cdist(
        features, member.T @ features / sizes[:, None], compute_mode="donot_use_mm_for_euclid_dist"
    )
    # Leaving x out of a mean of n moves the mean away from x, to n / (n - 1) times the distance.
    return distances * (1 + member / (sizes - 1))


def probe(features: Tensor, labels: Tensor) -> float:
    """Return a soft leave-one-out accuracy, from 0 to 1. Unlike a count of right answers, it rarely ties."""
    distances = held_out_distances(features, labels)
    to_class = distances.gather(1, labels[:, None])[:, 0]
    to_other = distances.scatter(1, labels[:, None], torch.inf).amin(1)
    margins = (to_other - to_class) / distances.mean(1).clamp(min=1e-12)
    return torch.sigmoid(SLOPE * margins).mean().item()


def explained_probe(encoded: Sequence[Tensor], labels: Tensor) -> tuple[float, str]:
    """Return the mean probe of several encoders' features, and their leave-one-out accuracy as text."""
    nearest = [held_out_distances(features, labels).argmin(1) for features in encoded]
    accuracy = fmean((classes == labels).float().mean().item() for classes in nearest)
    return fmean(probe(features, labels) for features in encoded), f"{accuracy:.0%}"
