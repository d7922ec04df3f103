"""Ziko, Dolz, Granger and Ben Ayed 2020, Laplacian Regularized Few-Shot Learning.

It makes neighbouring queries agree. Its prototypes are BD-CSPN's, from every query. `temperature` is tuned,
and the authors tune `smoothing` for each dataset. Their `knn` of 3 counts the query itself, so it is two
`neighbours`. easyfsl scores the queries without their shift, so the test gives it shifted queries.
"""

import torch
from torch import Tensor

from fsl_tui.core.learners.heads import from_batched, normalised, transductive
from fsl_tui.core.learners.heads.bd_cspn import rectified, shifted


def affinities(queries: Tensor, neighbours: int) -> Tensor:
    """Return (episodes, Q, Q), with 1 where the column is among the nearest other queries of the row."""
    products = queries @ queries.mT
    nearness = products - products.diagonal(dim1=1, dim2=2)[:, None] / 2  # it ranks a row as -distance² does
    nearness.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    nearest = nearness.topk(min(neighbours, queries.shape[1] - 1), sorted=False).indices
    return torch.zeros_like(nearness).scatter_(2, nearest, 1.0)


@transductive
@from_batched
def laplacianshot(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    neighbours: int = 2,
    smoothing: float = 0.7,
    steps: int = 20,
    temperature: float = 1.0,
    centre: bool = True,
) -> Tensor:
    """Iterate y = softmax(-a + λ W y), where a is the squared distance to the rectified prototypes."""
    support, queries = normalised(support, queries, centre)
    queries = shifted(queries, support)
    prototypes = rectified(support, labels, queries, queries.shape[1], temperature)
    # This is -a without the query's squared length, which the softmax cancels.
    logits = unary = 2 * prototypes @ queries.mT - prototypes.square().sum(-1, keepdim=True)
    links = affinities(queries, neighbours).mT.contiguous()
    for _ in range(steps):
        logits = torch.baddbmm(unary, logits.softmax(1), links, alpha=smoothing)
    return logits.log_softmax(1).mT
