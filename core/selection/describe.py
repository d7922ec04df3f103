"""Compute the descriptors of one source against one target.

They are those of the paper's appendix A. Each pair's are computed once, and kept in the `descriptors` view. A
source is represented by 400 images of its training classes, drawn by seed.

- Statistics: the absolute difference from the support set (Eq. 13). `domain` is 1 if the categories differ.
- Overlap: in the space of an encoder that is trained on the support set. A ball reaches a point's fifth
  neighbour, boundary included. `giqa_qs` is the mean log-likelihood of the source under a 7-component mixture
  fitted to the target, in 8 principal components, and `giqa_ds` is the reverse.
- DINOv2 overlap: the same, on its class token.
- Compactness: that encoder on 8 of the source's training episodes for each strategy (Eq. 14 and 15).
- Reconstruction: the error on the source of an autoencoder that is trained on the support set (Eq. 16).
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.datasets.splits import training_images
from fsl_tui.core.engine.adaptation import recipe_for
from fsl_tui.core.engine.device_images import DeviceImages
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.features import embed
from fsl_tui.core.engine.monitor import Monitor
from fsl_tui.core.learners.learner import build
from fsl_tui.core.learners.strategies.strategies import TrainingEpisodes
from fsl_tui.core.randomness import Indices, Stream
from fsl_tui.core.selection import reconstruction, statistics
from fsl_tui.core.selection.compactness import compactness
from fsl_tui.core.selection.descriptors import CATEGORY
from fsl_tui.core.selection.overlap import Points, overlap
from fsl_tui.core.selection.support import Support
from fsl_tui.core.specs.jobs import DescribeSpec, ImageSample, ProfileSpec


class Profile(nn.Module):
    """The two models that are trained on the target's support set, and then look at each source."""

    def __init__(self, spec: ProfileSpec, device: torch.device) -> None:
        super().__init__()
        self.network = build(spec.network, device)
        self.autoencoder = reconstruction.Autoencoder(spec.network.seed).to(device)


def train_profile(spec: ProfileSpec, target: DeviceImages, compute: Compute, monitor: Monitor) -> Profile:
    profile, support = Profile(spec, compute.device), Support.of(target)
    stream = Stream.named("profile", spec.network.seed)
    *_, (profile.network,) = recipe_for(spec.adaptation).adapt(
        profile.network, support.by_class()[None], [stream], compute, monitor
    )
    reconstruction.train(profile.autoencoder, support.images, spec.autoencoder_steps)
    return profile


def sampled(data: ImageSet, sample: ImageSample) -> Indices:
    """Images of the training side, which is all that pre-training would see."""
    if sample.whole:
        return np.arange(len(data.labels))
    numbers = training_images(data, sample.seed)
    lots = Stream.named("sample", sample.seed).bits([0], numbers.shape)[0]
    return np.sort(numbers[np.argsort(lots)[: sample.size]])


@torch.no_grad()
def describe(
    spec: DescribeSpec,
    profile: Profile,
    source: DeviceImages,
    target: DeviceImages,
    episodes: Sequence[TrainingEpisodes],
    compute: Compute,
) -> dict[str, float]:
    """Every family but DINOv2's. Compactness is the mean over `episodes`, one a strategy."""
    numbers = sampled(source.data, spec.source)
    theirs, ours = source.take(compute.indices(numbers), torch.float32), Support.of(target).images
    values = statistics.differences(
        statistics.properties(theirs, source.data.info), statistics.properties(ours, target.data.info)
    )
    if spec.same_domain is not None:
        values[CATEGORY] = float(not spec.same_domain)

    network = profile.network.eval()
    values |= overlap(
        _points(embed(network, source, numbers, compute, Monitor())),
        _points(embed(network, target, np.arange(len(ours)), compute, Monitor())),
    )
    each = [compactness(network, found.batches(range(spec.episodes))) for found in episodes]
    values |= {name: fmean(one[name] for one in each) for name in each[0]}
    return values | {"reconstruction": profile.autoencoder.error(theirs).item()}


def describe_with_dino(source: Points, target: Points) -> dict[str, float]:
    return {f"dino_{name}": value for name, value in overlap(source, target).items()}


def _points(features: Tensor) -> Points:
    return features.flatten(1).cpu().double().numpy()
