"""What the networks share: Eq. 2's shape, h(x) = g(f(x); S), and the convolutional block."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from core.spec import Network

WIDTH = 64


class Block(nn.Module):
    """3 x 3 convolution, BatchNorm, ReLU and an optional 2 x 2 max-pool, in the input's precision.

    Four shortcuts give the textbook block's values for less work. BatchNorm cancels a bias, so there
    is none. Pooling commutes with ReLU and goes first. Running statistics fold into the kernel. And a
    grey image meets the kernel summed over channels instead of being copied three times.
    """

    def __init__(self, channels: int, padding: int = 1, pool: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, WIDTH, 3, padding=padding, bias=False)
        self.norm = nn.BatchNorm2d(WIDTH)
        self.padding, self.pool = padding, pool

    def forward(self, maps: Tensor) -> Tensor:
        weight, bias = self.kernel()
        if maps.shape[1] == 1:
            weight = weight.sum(1, keepdim=True)
        return self.finish(self.convolve(maps, weight, bias))

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        if self.training:
            return self.conv.weight, None
        norm = self.norm
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self.conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale

    def convolve(self, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight.to(maps.dtype, memory_format=torch.channels_last)
        return F.conv2d(maps, weight, None if bias is None else bias.to(maps.dtype), padding=self.padding)

    def finish(self, convolved: Tensor) -> Tensor:
        maps = self.norm(convolved) if self.training else convolved
        return F.relu(F.max_pool2d(maps, 2) if self.pool else maps)


class Method(nn.Module, ABC):
    """A network keeps no support set: an episode is an argument, so that many can go in one call."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*self.blocks())

    def blocks(self) -> list[Block]:
        """Conv-4."""
        return [Block(3), Block(WIDTH), Block(WIDTH), Block(WIDTH)]

    def embed(self, images: Tensor) -> Tensor:
        """f: (images, size, size, 1 or 3) in [0, 1] to (images, height, width, 64)."""
        maps: Tensor = self.encoder(images.permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1)

    @abstractmethod
    def scores(self, support: Tensor, query: Tensor) -> Tensor:
        """g: how well each query fits each class, in float32; the highest score is the prediction.

        support: (episodes, way, shot, *feature); query: (episodes, queries, *feature);
        result: (episodes, queries, way).
        """

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """scores: (queries, way); labels: (queries,)."""
        return F.cross_entropy(scores, labels)

    def values_per_query(self, way: int, shot: int, feature: int) -> int:
        """About how many numbers `scores` holds for a query, which decides how many go in a call."""
        return feature + way * shot
