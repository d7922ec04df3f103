"""Sung et al. 2018, Learning to Compare: Relation Network for Few-Shot Learning.

Its Conv-4 has two unpadded blocks, and then two padded ones without pooling, so it needs images of 22 pixels
or more. A class's summed map and the query's map go through two more blocks, linear layers to 8 and to 1, and
a sigmoid. It trains with the mean squared error.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.learners.methods import Method, Shape
from fsl_tui.core.networks.conv4 import WIDTH, Block, in_turn, side_by_side
from fsl_tui.core.specs.jobs import Network


class Dense(nn.Linear):
    """A linear layer that also works as a stack. Its input then holds the rows of each copy in turn."""

    def forward(self, rows: Tensor) -> Tensor:
        weight = self.weight.view(-1, self.out_features, self.in_features)
        by_copy = rows.view(len(weight), -1, self.in_features)
        return torch.baddbmm(self.bias.view(len(weight), 1, -1), by_copy, weight.mT).flatten(0, 1)


class RelationNetwork(Method):
    large_maps = True

    def __init__(self, network: Network, shape: Shape) -> None:
        super().__init__(network, shape)
        height, width, self.channels = shape
        pools = [min(height, width) >= side for side in (2, 4)]  # some backbones' maps are too small to pool
        self.join, self.refine = Block(2 * self.channels, pool=pools[0]), Block(WIDTH, pool=pools[1])
        places = (height // 2 ** sum(pools)) * (width // 2 ** sum(pools))
        self.judge = nn.Sequential(Dense(WIDTH * places, 8), nn.ReLU(), Dense(8, 1))

    @property
    def copies(self) -> int:
        return self.join.copies

    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Return the relations before their sigmoid, which would round the confident ones to a tie."""
        # Convolving two concatenated maps equals convolving each with its half of the kernel, and adding.
        # So it runs once for each class and query, and not for each pair, which is three times as fast.
        weight, bias = self.join.kernel()
        of_classes = self._half(support.sum(2), weight[:, : self.channels], bias)
        of_queries = self._half(query, weight[:, self.channels :], None)
        pairs = of_queries.unsqueeze(2) + of_classes.unsqueeze(1)
        maps = self.refine(self.join.finish(side_by_side(pairs.flatten(0, 2), self.copies)))
        relations: Tensor = self.judge(in_turn(maps, self.copies).permute(0, 3, 1, 2).flatten(1).float())
        return relations.view(pairs.shape[:3])

    def _half(self, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Convolve maps of (episodes, maps, height, width, channels) with half of the joining kernel."""
        convolved = self.join.convolve(side_by_side(maps.flatten(0, 1), self.copies), weight, bias)
        return in_turn(convolved, self.copies).reshape(*maps.shape[:-1], WIDTH)

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        matches = labels[:, None] == torch.arange(scores.shape[-1], device=labels.device)
        return F.mse_loss(scores.sigmoid(), matches.float())

    def dissimilarities(self, scores: Tensor) -> Tensor:
        return 1 - scores.sigmoid()

    def values_per_query(self, way: int, shot: int, feature: int) -> int:
        return way * feature
