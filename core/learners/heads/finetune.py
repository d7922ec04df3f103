"""A cosine classifier on frozen features: Baseline++ of Chen et al. 2019, A Closer Look at Few-shot
Classification. It starts from the class means, as in Dhillon et al. 2020.

It trains with Adam, where Baseline++ starts from random weights and uses SGD on small batches. `rate`,
`temperature` and `centre` are tuned. easyfsl has 200 steps, a rate of 0.0001 and a temperature of 1; the test
gives both the same settings.
"""

import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.heads import class_means, descend, from_batched, lengths, membership, normalised


@from_batched
def finetune(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    steps: int = 100,
    rate: float = 1e-3,
    temperature: float = 10.0,
    centre: bool = True,
) -> Tensor:
    support, queries = normalised(support, queries, centre)
    targets = membership(labels, support)

    def gradient(weights: Tensor) -> Tensor:
        """Return the gradient of the support set's mean cross-entropy."""
        norms = lengths(weights)
        cosines = weights @ support.mT / norms
        errors = ((temperature * cosines).softmax(1) - targets) * (temperature / support.shape[1] / norms)
        along = (errors * cosines).sum(-1, keepdim=True) / norms  # a weight's length has no effect
        return (errors @ support).addcmul_(along, weights, value=-1)

    weights = descend(class_means(support, labels), gradient, steps, rate)
    return temperature * queries @ F.normalize(weights, dim=-1).mT
