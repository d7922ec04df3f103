"""Distances between features, for methods and heads."""

from torch import Tensor


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """(episodes, points, D) and (episodes, centres, D) to (episodes, points, centres)."""
    # Expanding the square makes it a matrix product. Centring first keeps its terms from cancelling.
    middle = centres.mean(1, keepdim=True)
    centres, points = centres - middle, points - middle
    lengths = points.square().sum(-1, keepdim=True) + centres.square().sum(-1).unsqueeze(1)
    return lengths - 2 * (points @ centres.mT)
