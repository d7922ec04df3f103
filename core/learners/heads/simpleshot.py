"""Wang, Chao, Weinberger and van der Maaten 2019, SimpleShot: Revisiting Nearest-Neighbor Classification.

It picks the nearest class mean, on normalised features. easyfsl takes the cosine with a class mean, so the
test gives it the distance.
"""

from torch import Tensor

from fsl_tui.core.learners.heads import class_means, from_batched, normalised


@from_batched
def simpleshot(support: Tensor, labels: Tensor, queries: Tensor, *, centre: bool = True) -> Tensor:
    """Return the negative squared distance to each class mean, on features of length 1 (CL2N or L2N)."""
    support, queries = normalised(support, queries, centre)
    means = class_means(support, labels)
    return (2 * means @ queries.mT - means.square().sum(-1, keepdim=True) - 1).mT
