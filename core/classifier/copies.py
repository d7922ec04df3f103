"""Near copies among a model's examples, and of them. core/datasets/versions.py finds them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fsl_tui.core.classifier.features import CLASSICAL, Features, FeatureSet
from fsl_tui.core.datasets import versions

THUMBNAIL = versions.THUMBNAIL
_RINGS = [FeatureSet(CLASSICAL, f"{name}, harmonics") for name in ("rings", "inner rings")]
_HARMONICS = 128  # the last values of those. The rest are the rings' mean colours
_MOST_DISTANCE = 0.3  # of an example's distance to its nearest other one
_AT_ONCE = 1024


def thumbnail(image: Image.Image) -> Tensor:
    return torch.from_numpy(versions.thumbnail(image))


def near_copies(
    thumbnails: Tensor,
    labels: Tensor,
    names: Sequence[str],
    groups: Sequence[str | None] = (),
    settled: int = 0,
) -> Tensor:
    """Number the images from 0 up, so that the versions of one share a number."""
    firsts = versions.find_versions(thumbnails.numpy(), labels.numpy(), names, groups, settled=settled)
    numbers: Tensor = torch.from_numpy(firsts).unique(return_inverse=True)[1]
    return numbers


def signatures(features: Features) -> Tensor:
    """Return the features that no flip, turn about the centre or change of brightness alters."""
    return torch.cat([F.normalize(features[key][:, -_HARMONICS:].float(), dim=1) for key in _RINGS], dim=1)


def repeat_an_example(asked: Tensor, examples: Tensor, bursts: Tensor, own_class: Tensor) -> Tensor:
    """Mark the signatures that are far nearer to an example in `own_class` than its distinct neighbours are.

    It serves where the examples' thumbnails are absent, and misses shifted and zoomed versions.
    """
    ours = examples[own_class]
    others = own_class if len(bursts[own_class].unique()) > 1 else torch.ones_like(own_class)
    spacing = torch.cdist(ours, examples[others]).masked_fill(
        bursts[own_class, None] == bursts[others], torch.inf
    )
    radii = _MOST_DISTANCE * spacing.amin(1)
    return torch.cat([(torch.cdist(part, ours) < radii).any(1) for part in asked.split(_AT_ONCE)])
