"""Boudiaf et al. 2020, Transductive Information Maximization for Few-Shot Learning, by gradient descent.

It maximises the mutual information of queries and answers. It is TIM-GD, not TIM-ADM. `centre` is tuned, and
the paper doesn't centre. easyfsl has 50 steps, a temperature of 10 and a cross-entropy weight of 1. It takes
the cosine, so the test gives it the distance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fsl_tui.core.learners.heads import (
    class_means,
    descend,
    from_batched,
    membership,
    normalised,
    transductive,
)


@dataclass(frozen=True)
class Objective:
    """cross_entropy · CE - H(Y) + conditional · H(Y | X), for p ∝ exp(-temperature / 2 · ‖w - z‖²)."""

    temperature: float
    cross_entropy: float
    conditional: float
    slope: Callable[[Tensor], Tensor]  # -dH/dp at p, give or take a constant

    def minimise(self, support: Tensor, labels: Tensor, queries: Tensor, steps: int, rate: float) -> Tensor:
        """Minimise the loss from the class means, and return the queries' logits."""
        points, targets = torch.cat([support, queries], dim=1), membership(labels, support)
        columns, sizes = points.mT.contiguous(), [support.shape[1], queries.shape[1]]

        def logits(weights: Tensor) -> Tensor:
            halves = weights.square().sum(-1, keepdim=True) / 2
            return torch.baddbmm(halves, weights, columns, beta=-self.temperature, alpha=self.temperature)

        def gradient(weights: Tensor) -> Tensor:
            known, asked = logits(weights).softmax(1).split(sizes, dim=2)
            errors = torch.cat(
                [(known - targets) * (self.cross_entropy / sizes[0]), self._entropy_gradient(asked)], 2
            )
            errors *= self.temperature
            return (errors @ points).addcmul_(errors.sum(-1, keepdim=True), weights, value=-1)

        return logits(descend(class_means(support, labels), gradient, steps, rate))[..., sizes[0] :].mT

    def _entropy_gradient(self, p: Tensor) -> Tensor:
        """Return the gradient of both entropies by the queries' logits. p: (episodes, way, Q)."""
        weighted = p * self.slope(p.mean(2, keepdim=True)).sub(self.slope(p), alpha=self.conditional)
        return weighted.addcmul_(p, weighted.sum(1, keepdim=True), value=-1).div_(p.shape[2])


def shannon_slope(p: Tensor) -> Tensor:
    return (p + 1e-12).log_()


@transductive
@from_batched
def tim(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    steps: int = 1000,
    rate: float = 1e-4,
    temperature: float = 15.0,
    cross_entropy: float = 0.1,
    conditional_entropy: float = 0.1,
    centre: bool = True,
) -> Tensor:
    support, queries = normalised(support, queries, centre)
    objective = Objective(temperature, cross_entropy, conditional_entropy, shannon_slope)
    return objective.minimise(support, labels, queries, steps, rate)
