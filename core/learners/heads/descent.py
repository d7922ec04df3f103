"""Adam on a classifier's weights, for heads that know their gradient: autograd would take much longer."""

from collections.abc import Callable

import torch
from torch import Tensor


def descend(start: Tensor, gradient: Callable[[Tensor], Tensor], steps: int, rate: float) -> Tensor:
    """Adam works element by element, so each episode's weights move as they would alone."""
    weights = start.detach().clone()
    optimiser = torch.optim.Adam([weights], lr=rate, fused=True)
    with torch.no_grad():
        for _ in range(steps):
            weights.grad = gradient(weights)
            optimiser.step()
    return weights
