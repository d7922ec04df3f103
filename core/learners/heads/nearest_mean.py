"""The rule of Prototypical Networks (Snell et al. 2017), on the features of any method.

It picks the nearest class mean, on the features as they are.
"""

from torch import Tensor

from fsl_tui.core.learners.heads import class_means, from_batched, squared_distances


@from_batched
def nearest_mean(support: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    return -squared_distances(queries, class_means(support, labels))
