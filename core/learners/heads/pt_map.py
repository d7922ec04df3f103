"""Hu, Gripon and Pateux 2021, Leveraging the Feature Distribution in Transfer-based Few-Shot Learning.

A power transform, and then optimal transport that gives every class as many queries. Unlike in the paper, a
negative value keeps its sign, and Sinkhorn's scaling runs 30 rounds per step and goes on from there in the
next. easyfsl sets negative values to 0, neither normalises nor centres, and takes 10 steps. The test gives it
transformed features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.heads import from_batched, membership, transductive, weighted_means

_SINKHORN_ROUNDS = 30  # in each step, which starts from the scaling that the last one found
_TINY = 1e-30


def transformed(features: Tensor, power: float) -> Tensor:
    """Apply the power transform, and then subtract the set's mean. Scale to length 1 after each step.

    The paper's features are never negative. Those of a transformer are, and keep their sign.
    """
    unit = F.normalize(features.abs().add_(1e-6).pow_(power).copysign_(features), dim=-1)
    return F.normalize(unit - unit.mean(1, keepdim=True), dim=-1)


def sinkhorn(kernel: Tensor, scaling: Tensor) -> tuple[Tensor, Tensor]:
    """Return allocations of (episodes, way, Q), which sum to 1 for a query and evenly for the classes.

    scaling: (episodes, way, 1), the classes' factors. The new ones are returned too.
    """
    _, way, queries = kernel.shape
    for _ in range(_SINKHORN_ROUNDS):
        of_queries = (scaling * kernel).sum(1, keepdim=True).reciprocal_()
        scaling = (kernel * of_queries).sum(2, keepdim=True).reciprocal_().mul_(queries / way)
    allocations = scaling * kernel
    return allocations / allocations.sum(1, keepdim=True), scaling


@transductive
@from_batched
def pt_map(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    power: float = 0.5,
    sharpness: float = 10.0,
    steps: int = 20,
    rate: float = 0.2,
) -> Tensor:
    """Alternate between allocating the queries equally to the classes, and moving the classes' centres."""
    support, queries = transformed(support, power), transformed(queries, power)
    points, targets = torch.cat([support, queries], dim=1), membership(labels, support)
    centres, columns = weighted_means(support, targets), queries.mT.contiguous()
    scaling = torch.ones_like(centres[..., :1])
    for step in range(steps + 1):
        lengths = centres.square().sum(-1, keepdim=True)
        logits = torch.baddbmm(lengths, centres, columns, beta=-sharpness, alpha=2 * sharpness)
        allocations, scaling = sinkhorn(logits.softmax(1).clamp_(min=_TINY), scaling)
        if step < steps:
            centres = centres.lerp(weighted_means(points, torch.cat([targets, allocations], dim=2)), rate)
    return allocations.mT
