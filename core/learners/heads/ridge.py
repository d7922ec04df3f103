"""Ridge regression onto one-hot labels (Hoerl and Kennard 1970), as Bertinetto et al. 2019 solve it.

It has an intercept. `penalty` and `centre` are tuned. The tests compare it with scikit-learn.

With a penalty below 0.0001 or above 1,000, float32 would round the answers away. `precise` then solves in
float64, and multiplies the scores by the penalty if it is large.
"""

import torch
from torch import Tensor

from fsl_tui.core.learners.heads import from_batched, membership, normalised
from fsl_tui.core.specs.tuning import is_extreme_penalty

_LEAST_PENALTY, _MOST_PENALTY = 1e-9, 1e9  # at these, the answers have reached their limits


def ridge_predictions(support: Tensor, targets: Tensor, queries: Tensor, penalty: float | Tensor) -> Tensor:
    """Return Q Xᵀ (X Xᵀ + λI)⁻¹ Y, by solving a system of S equations. targets: (episodes, S, way)."""
    identity = torch.eye(support.shape[1], dtype=support.dtype, device=support.device)
    gram = support @ support.mT + penalty * identity
    dual: Tensor = torch.linalg.solve_ex(gram, targets).result  # `solve` would wait for the device
    return (dual.mT @ support @ queries.mT).mT


@from_batched
def ridge(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    penalty: float = 0.1,
    centre: bool = True,
    precise: bool = True,
) -> Tensor:
    """Regress on features of length 1, with an intercept that isn't penalised."""
    given, scale = support, 1.0
    if precise and is_extreme_penalty(penalty):
        penalty = min(max(penalty, _LEAST_PENALTY), _MOST_PENALTY)
        scale = max(penalty, 1.0)
        support, queries = support.cpu().double(), queries.cpu().double()  # Apple's GPUs have no float64
    support, queries = normalised(support, queries, centre)
    targets, mean = membership(labels, support).mT, support.mean(1, keepdim=True)
    shares = targets.mean(1, keepdim=True)
    scores = ridge_predictions(support - mean, targets - shares, queries - mean, penalty) + shares
    return (scores if scale == 1 else scale * (scores - shares.amax(-1, keepdim=True))).to(given)
