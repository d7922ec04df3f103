"""Bertinetto, Henriques, Torr and Vedaldi 2019, Meta-learning with Differentiable Closed-form Solvers.

It trains through a ridge regression whose penalty and scale are learnt. It has the chosen backbone, not the
paper's wider one. Its first penalty is the better of 1 and 50 on training classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.learners.heads.ridge import ridge_predictions
from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.specs.jobs import Network


class R2D2(Method):
    """`penalty` and `scale` are where the paper's λ and α start. Its β is left out: a softmax cancels it."""

    stackable = False  # not every solver of linear systems can be recorded as a CUDA graph

    def __init__(self, network: Network, shape: Shape, *, penalty: float = 1.0, scale: float = 10.0) -> None:
        super().__init__(network, shape)
        self.log_penalty = nn.Parameter(torch.tensor([float(penalty)]).log())
        self.log_scale = nn.Parameter(torch.tensor([float(scale)]).log())

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Regress onto the support set's one-hot labels. An added feature that is always 1 is the bias."""
        episodes, way, shot = support.shape[:3]
        known, asked = (
            F.pad(maps.flatten(2).float(), (0, 1), value=1) for maps in (support.flatten(1, 2), query)
        )
        targets = torch.eye(way, device=known.device).repeat_interleave(shot, 0).expand(episodes, -1, -1)
        return self.log_scale.exp() * ridge_predictions(known, targets, asked, self.log_penalty.exp())
