"""Multinomial logistic regression: the linear probe of Tian et al. 2020, Rethinking Few-Shot Image
Classification.

It has no intercept. `penalty`, which is scikit-learn's 1 / C, and `centre` are tuned. The tests compare it
with scikit-learn.
"""

import math

import torch
from torch import Tensor

from fsl_tui.core.errors import JobError
from fsl_tui.core.learners.heads import from_batched, membership, normalised

_TOLERANCE = 1e-6  # the share of the loss's first distance from its minimum that may be left


@from_batched
def logistic(
    support: Tensor, labels: Tensor, queries: Tensor, *, penalty: float = 0.1, centre: bool = True
) -> Tensor:
    """Minimise the summed cross-entropy + penalty / 2 · ‖W‖² on features of length 1, with no intercept.

    W is a combination of the support features, so Nesterov's method runs on their Gram matrix. Its rate of
    convergence is known, which gives the number of steps.
    """
    if penalty <= 0:
        raise JobError("the penalty must be above 0, or the loss has no minimum")
    support, queries = normalised(support, queries, centre)
    gram, targets = support @ support.mT, membership(labels, support)
    curvature = support.shape[1] / 2 + penalty  # an upper bound
    root = math.sqrt(curvature / penalty)
    dual = ahead = torch.zeros_like(targets)
    for _ in range(math.ceil(-root * math.log(_TOLERANCE))):
        gradient = ((ahead @ gram).softmax(1) - targets).add_(ahead, alpha=penalty)
        before, dual = dual, ahead.sub(gradient, alpha=1 / curvature)
        ahead = dual.lerp(before, (1 - root) / (1 + root))
    return (dual @ support @ queries.mT).mT
