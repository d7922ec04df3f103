"""Vinyals et al. 2016, Matching Networks for One Shot Learning, without full context embeddings.

It takes the softmax over the support set of 10 times the cosine, summed by class, and trains with the
negative log-likelihood. `temperature` divides the logits.
"""

import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network


class MatchingNetwork(Method):
    def __init__(self, network: Network, shape: Shape, *, temperature: float = 1.0) -> None:
        super().__init__(network, shape)
        self.scale = network.cosine_scale / temperature

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the log of the attention that a query pays to each class's support images."""
        keys = F.normalize(support.flatten(3).float(), dim=-1).flatten(1, 2)
        cosines = F.normalize(query.flatten(2).float(), dim=-1) @ keys.mT
        attention = (self.scale * cosines).log_softmax(-1)
        return attention.unflatten(-1, support.shape[1:3]).logsumexp(-1)  # type: ignore[no-any-return]

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return F.nll_loss(scores, labels)
