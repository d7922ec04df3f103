"""Cross-entropy over all the training classes: the Classifier-Baseline of Chen et al. 2021, Meta-Baseline.

In place of each episode it gets a random batch of as many images. The classes are the source's training
classes, those of all the sources in a pool, or UCKM's clusters. UIAug and the contrastive strategy have no
classes, so those runs are infeasible. Its own head is the cosine with each class mean.

In IDA and No-PT, a new layer learns the episode's classes. A user's adaptation gets cross-entropy on the
cosines instead. No checkpoint holds the layer.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network


class ClassLayer(nn.Module):
    """A linear layer onto the classes at hand. The trainer owns it, so it enters no checkpoint.

    It starts at zero, which needs no seed, and sends the backbone no gradient until it has learnt something.
    """

    def __init__(self, shape: Shape, classes: int, copies: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(copies, math.prod(shape), classes))
        self.bias = nn.Parameter(torch.zeros(copies, 1, classes))

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean loss, and scores of (images, classes). Each copy's images come in turn."""
        by_copy = features.float().reshape(len(self.weight), -1, self.weight.shape[1])
        scores = torch.baddbmm(self.bias, by_copy, self.weight).flatten(0, 1)
        return F.cross_entropy(scores, labels), scores


class Classification(Method):
    trains_class_layer = True

    def __init__(self, network: Network, shape: Shape) -> None:
        super().__init__(network, shape)
        self.scale = network.cosine_scale

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the cosine with each class mean."""
        means = F.normalize(support.flatten(3).float().mean(2), dim=-1)
        return self.scale * F.normalize(query.flatten(2).float(), dim=-1) @ means.mT
