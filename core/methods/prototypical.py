"""Snell, Swersky and Zemel 2017, Prototypical Networks for Few-shot Learning."""

from torch import Tensor

from core.methods.base import Method


class PrototypicalNetwork(Method):
    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """The negative squared distance to each class mean."""
        prototypes = support.flatten(3).float().mean(2)
        # Expanding the square makes it a matrix product. Centring first keeps its terms from cancelling.
        centre = prototypes.mean(1, keepdim=True)
        prototypes, points = prototypes - centre, query.flatten(2).float() - centre
        lengths = points.square().sum(-1, keepdim=True) + prototypes.square().sum(-1).unsqueeze(1)
        return 2 * points @ prototypes.mT - lengths
