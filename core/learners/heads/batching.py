"""What the built-in heads share. Each is written once, for many episodes at a time.

A head takes support (episodes, S, D), labels (episodes, S) and queries (episodes, Q, D), and gives scores of
(episodes, Q, way). Its keyword-only parameters are its settings. It must leave its arguments unchanged.
"""

from collections.abc import Callable
from functools import wraps

import torch.nn.functional as F
from torch import Tensor

HeadFunction = Callable[..., Tensor]


def from_batched(batched: HeadFunction) -> HeadFunction:
    """The head of one episode. Its signature is that of `batched`."""

    @wraps(batched)
    def head(support: Tensor, labels: Tensor, queries: Tensor, **settings: object) -> Tensor:
        return batched(support[None], labels[None], queries[None], **settings)[0]

    vars(head)["batched"] = batched
    return head


def transductive(head: HeadFunction) -> HeadFunction:
    vars(head)["transductive"] = True
    return head


def membership(labels: Tensor, like: Tensor) -> Tensor:
    """One-hot, as (episodes, way, S): a CPU's softmax is several times slower along a short last axis."""
    return F.one_hot(labels).mT.to(like).contiguous()


def weighted_means(points: Tensor, weights: Tensor) -> Tensor:
    """(episodes, points, D) and (episodes, way, points) to (episodes, way, D)."""
    return weights @ points / weights.sum(-1, keepdim=True)


def class_means(support: Tensor, labels: Tensor) -> Tensor:
    """(episodes, way, D)."""
    return weighted_means(support, membership(labels, support))


def normalised(support: Tensor, queries: Tensor, centre: bool) -> tuple[Tensor, Tensor]:
    """Features of length 1. `centre` then takes away the support set's mean, and scales them again.

    The papers centre on the mean of the training classes, which an untrained or a published network doesn't
    have. The support set's mean depends on no query, and on no imbalance among them. Scaling comes first
    because a feature's length, which follows an image's contrast, would otherwise decide its direction.
    """
    support = support / lengths(support)
    if not centre:
        return support, queries / lengths(queries)
    mean = support.mean(1, keepdim=True)
    support, queries = support.sub_(mean), queries.addcmul(lengths(queries), mean, value=-1)  # a pass less
    return support.div_(lengths(support)), queries.div_(lengths(queries))


def lengths(points: Tensor) -> Tensor:
    """(episodes, points, 1), and safe to divide by."""
    return points.norm(dim=-1, keepdim=True).clamp(min=1e-12)  # type: ignore[no-any-return]
