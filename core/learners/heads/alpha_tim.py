"""Veilleux, Boudiaf, Piantanida and Ben Ayed 2021, Realistic Evaluation of Transductive Few-Shot Learning.

It is TIM for classes with unequal numbers of queries. `centre` is tuned, and the paper doesn't centre.
As in the authors' code, `alpha` is 5 for two to four shots and 7 from five on. easyfsl doesn't have it, so
the tests compare it with autograd on its loss.
"""

from torch import Tensor

from fsl_tui.core.learners.heads import from_batched, normalised, transductive
from fsl_tui.core.learners.heads.tim import Objective, shannon_slope
from fsl_tui.core.specs.tuning import authors_alpha


@transductive
@from_batched
def alpha_tim(
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    *,
    alpha: float | None = None,
    one_shot_alpha: float = 2.0,
    steps: int = 1000,
    rate: float = 1e-4,
    temperature: float = 15.0,
    centre: bool = True,
) -> Tensor:
    """Run TIM with Tsallis's entropy, (1 - Σ p^α) / (α - 1), which pushes less towards equal classes."""
    way = int(labels.max()) + 1
    if support.shape[1] == way:
        alpha = one_shot_alpha
    elif alpha is None:
        alpha = authors_alpha(support.shape[1] // way)

    def slope(p: Tensor) -> Tensor:
        logarithm = shannon_slope(p)
        return logarithm if alpha == 1 else logarithm.mul_(alpha - 1).exp_().mul_(alpha / (alpha - 1))

    support, queries = normalised(support, queries, centre)
    objective = Objective(temperature, cross_entropy=1.0, conditional=1.0, slope=slope)
    return objective.minimise(support, labels, queries, steps, rate)
