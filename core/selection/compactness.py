"""Appendix A.3: how a source's episodes look to a network that was trained on the target."""

from collections.abc import Iterable

import torch
from torch import Tensor

from fsl_tui.core.engine.training import Batch, pick
from fsl_tui.core.learners.learner import Learner


def near_far_ratio(distances: Tensor, eps: float = 1e-8) -> Tensor:
    """Eq. 15: the near-to-far ratio of each query. distances: (queries, classes), none negative."""
    ordered = distances.sort(-1).values
    near = ordered <= ordered.quantile(0.5, dim=-1, keepdim=True)
    # Were all classes equally far, the upper half would be empty. That flattest profile counts as 1.
    return torch.where(near.all(-1), 1, (ordered * near).sum(-1) / ((ordered * ~near).sum(-1) + eps))


def summarise(distances: Tensor, labels: Tensor) -> dict[str, float]:
    nearest = distances.min(-1)
    return {
        "near_far_ratio": near_far_ratio(distances).mean().item(),
        "min_distance": nearest.values.mean().item(),
        "source_accuracy": (nearest.indices == labels).float().mean().item(),
    }


@torch.no_grad()
def compactness(model: Learner, episodes: Iterable[Batch]) -> dict[str, float]:
    """Eq. 14: the target's model on each of a source's training episodes."""
    distances, labels = [], []
    for batch in episodes:
        features = model.eval().embed(batch.images)
        scores = model.method.scores(pick(features, batch.support), pick(features, batch.query.flatten(1)))
        distances.append(model.method.dissimilarities(scores).flatten(0, 1))
        labels.append(batch.labels)
    return summarise(torch.cat(distances), torch.cat(labels))
