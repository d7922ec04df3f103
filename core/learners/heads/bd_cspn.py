"""Liu, Song and Qin 2020, Prototype Rectification for Few-Shot Learning.

It moves each class mean towards the queries that it is surest of. easyfsl takes in every query, at
temperature 1, and scores the queries without their shift. The test uses those settings, on shifted queries.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.heads import (
    class_means,
    from_batched,
    lengths,
    membership,
    normalised,
    transductive,
)


def shifted(queries: Tensor, support: Tensor) -> Tensor:
    """Move the queries' mean to that of the support set, which removes the cross-class bias."""
    return queries + (support.mean(1, keepdim=True) - queries.mean(1, keepdim=True))


def rectified(support: Tensor, labels: Tensor, queries: Tensor, most: int, temperature: float) -> Tensor:
    """Return prototypes that each take in the `most` nearest of the queries that they win.

    This reduces the intra-class bias. The weights are the softmax of the cosines with the class mean.
    """
    prototypes = F.normalize(class_means(support, labels), dim=-1)
    of_support, of_queries = (_cosines(prototypes, points) for points in (support, queries))
    won = torch.zeros_like(of_queries, dtype=torch.bool).scatter_(1, of_queries.max(1, True).indices, True)
    if most < queries.shape[1]:
        nearest = of_queries.where(won, -torch.inf).topk(most).indices
        won &= torch.zeros_like(won).scatter_(2, nearest, True)
    members = torch.cat([membership(labels, won), won], dim=2)
    weights = (temperature * torch.cat([of_support, of_queries], dim=2)).where(members, -torch.inf).softmax(2)
    known = support.shape[1]
    return torch.baddbmm(weights[..., :known] @ support, weights[..., known:], queries)


def _cosines(directions: Tensor, points: Tensor) -> Tensor:
    """Return cosines of (episodes, way, points). The directions must have length 1."""
    return directions @ points.mT / lengths(points).mT


@transductive
@from_batched
def bd_cspn(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    pseudo_labels: int = 8,
    temperature: float = 10.0,
    centre: bool = False,
) -> Tensor:
    support, queries = normalised(support, queries, centre)
    queries = shifted(queries, support)
    prototypes = rectified(support, labels, queries, pseudo_labels, temperature)
    return _cosines(F.normalize(prototypes, dim=-1), queries).mT
