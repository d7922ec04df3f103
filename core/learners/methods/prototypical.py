"""Snell, Swersky and Zemel 2017, Prototypical Networks for Few-shot Learning.

It scores by the squared distance to the class means, and trains with cross-entropy. `temperature` divides the
logits.
"""

from torch import Tensor

from fsl_tui.core.learners.heads import squared_distances
from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network


class PrototypicalNetwork(Method):
    def __init__(self, network: Network, shape: Shape, *, temperature: float = 1.0) -> None:
        super().__init__(network, shape)
        self.scale = (network.distance_scale or 1.0) / temperature

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return super().loss(self.scale * scores, labels)

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the negative squared distance to each class mean."""
        return -squared_distances(query.flatten(2).float(), support.flatten(3).float().mean(2))
