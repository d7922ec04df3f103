"""Snell, Swersky and Zemel 2017, Prototypical Networks for Few-shot Learning.

It scores by the squared distance to the class means, and trains with cross-entropy. `temperature` divides the
logits. Published networks' features differ in length, so their loss is computed on features of length 1, with
logits that are then 10 times the cosine.
"""

import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.heads import squared_distances
from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network


class PrototypicalNetwork(Method):
    def __init__(self, network: Network, shape: Shape, *, temperature: float = 1.0) -> None:
        super().__init__(network, shape)
        self._unit_length = network.published is not None
        scale = network.cosine_scale / 2 if self._unit_length else network.distance_scale or 1.0
        self.scale = scale / temperature

    def episode_loss(self, support: Tensor, query: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self._unit_length:
            support, query = (
                F.normalize(t.flatten(-3).float(), dim=-1).view(t.shape) for t in (support, query)
            )
        return super().episode_loss(support, query, labels)

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return super().loss(self.scale * scores, labels)

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the negative squared distance to each class mean."""
        return -squared_distances(query.flatten(2).float(), support.flatten(3).float().mean(2))
