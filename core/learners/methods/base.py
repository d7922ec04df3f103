"""What the methods share: the g of Eq. 2, h(x) = g(f(x); S), and a loss on its scores."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.specs.jobs import Network

Shape = tuple[int, int, int]  # of an image's features: height, width, channels. A vector is 1 x 1


class Method(nn.Module, ABC):
    """It keeps no support set: an episode is an argument, so that many can go in one call.

    If it is `fast`, layers of its own must work as a stack of copies (core/engine/stacking.py). Episodes are
    then each copy's in turn. Its settings are the keyword-only parameters of `__init__`.
    """

    large_maps = False  # which form of Conv-4 it takes
    transductive = False
    fast = True  # it draws no random numbers, and can be stacked and recorded as a CUDA graph
    rate_factor = 1.0  # the learning rate of its own layers, as a multiple of the backbone's
    trains_class_layer = False  # the trainer's ClassLayer gives the loss, in the place of `episode_loss`

    def __init__(self, network: Network, shape: Shape) -> None:
        super().__init__()

    @abstractmethod
    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """Eq. 2: the comparison g, which is how well each query fits each class.

        The scores are float32, and the highest is the prediction. support: (episodes, way, shot, *shape);
        query: (episodes, queries, *shape); result: (episodes, queries, way).
        """

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """scores: (queries, way); labels: (queries,)."""
        return F.cross_entropy(scores, labels)

    def episode_loss(self, support: Tensor, query: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss of some training episodes, and its scores. Those and the labels are flattened."""
        scores = self.scores(support, query).flatten(0, 1)
        return self.loss(scores, labels), scores

    def dissimilarities(self, scores: Tensor) -> Tensor:
        """Scores as distances: none negative, and the least for the predicted class."""
        return (-scores).clamp(min=0)

    def values_per_query(self, way: int, shot: int, feature: int) -> int:
        """About how many numbers `scores` holds for a query, which decides how many go in a call."""
        return feature + way * shot
