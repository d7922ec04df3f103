"""Conv-4 (Vinyals et al. 2016), on the fast path: it can be stacked, and recorded as a CUDA graph."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.networks.compiled import operations as compiled
from fsl_tui.core.networks.copies import in_turn, side_by_side
from fsl_tui.core.networks.fast_paths import layout
from fsl_tui.core.networks.winograd import conv3x3

WIDTH = 64
_CACHED_IMAGES = 10  # the first block's maps of this many stay in a CPU's cache


def max_pool(maps: Tensor) -> Tensor:
    """2 x 2. Without a backward pass there is no need to note where each maximum was, which is faster."""
    if maps.requires_grad:
        return F.max_pool2d(maps, 2)
    rows = torch.maximum(maps[:, :, :-1:2], maps[:, :, 1::2])
    return torch.maximum(rows[..., :-1:2], rows[..., 1::2])


def _laid_out(maps: Tensor) -> Tensor:
    """Images and features come channels last."""
    return maps if layout(maps.device) is torch.channels_last else maps.contiguous()


class Block(nn.Module):
    """3 x 3 convolution, BatchNorm, ReLU and an optional 2 x 2 max-pool, in the input's precision.

    Three shortcuts give the textbook block's values for less work. BatchNorm cancels a bias, so there
    is none. Pooling commutes with ReLU and goes first. And running statistics fold into the kernel.
    """

    def __init__(self, channels: int, padding: int = 1, pool: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, WIDTH, 3, padding=padding, bias=False)
        self.norm = nn.BatchNorm2d(WIDTH)
        self.padding, self.pool = padding, pool

    @property
    def copies(self) -> int:
        return len(self.conv.weight) // WIDTH

    def forward(self, maps: Tensor) -> Tensor:
        weight, bias = self.kernel()
        if not self._compiled_suits(maps, weight):
            return self.finish(self.convolve(maps, weight, bias))
        maps = compiled.conv3x3(maps, weight, bias, self.padding)
        if not self.pool:
            return self.finish(maps)
        if not self.norm.training:
            return compiled.pool(maps)
        pooled, mean, variance = compiled.normalise_and_pool(maps, self.norm)
        self._track(mean, variance, maps.numel() // WIDTH)
        return pooled

    def _compiled_suits(self, maps: Tensor, weight: Tensor) -> bool:
        """It has no gradient under running statistics."""
        return (self.norm.training or not torch.is_grad_enabled()) and compiled.suit(maps, weight)

    def kernel(self) -> tuple[Tensor, Tensor | None]:
        if self.norm.training:
            return self.conv.weight, None
        return self.folded(self.conv.weight, *self.running_statistics())

    def running_statistics(self) -> tuple[Tensor, Tensor]:
        assert self.norm.running_mean is not None and self.norm.running_var is not None
        return self.norm.running_mean, self.norm.running_var

    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Move the running statistics as BatchNorm would, by those of `count` pixels."""
        running_mean, running_variance = self.running_statistics()
        assert self.norm.num_batches_tracked is not None
        self.norm.num_batches_tracked += 1
        momentum = self.norm.momentum
        if momentum is None:  # an adaptation may ask for the plain average
            momentum = 1 / int(self.norm.num_batches_tracked)
        running_mean.lerp_(mean.detach(), momentum)
        running_variance.lerp_(variance.detach() * count / (count - 1), momentum)

    def folded(self, weight: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The kernel and bias that convolve and normalise in one step."""
        scale = self.norm.weight * torch.rsqrt(variance + self.norm.eps)
        return weight * scale[:, None, None, None], self.norm.bias - mean * scale

    def convolve(self, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        weight = weight.to(maps.dtype, memory_format=layout(maps.device))
        bias = None if bias is None else bias.to(maps.dtype)
        return conv3x3(_laid_out(maps), weight, bias, self.padding, self.copies)

    def finish(self, convolved: Tensor) -> Tensor:
        maps = self.norm(_laid_out(convolved)) if self.norm.training else convolved
        return F.relu(max_pool(maps) if self.pool else maps)


class FirstBlock(Block):
    """The block that sees the image. Its maps are the largest, so BatchNorm never passes over them.

    A convolution is linear, so the batch's statistics follow from the mean and covariance of the 3 x 3
    patches, and fold into the kernel in training too. A grey image meets the kernel summed over channels
    instead of being copied three times.
    """

    def __init__(self, padding: int = 1) -> None:
        super().__init__(3, padding)

    def forward(self, maps: Tensor) -> Tensor:
        weight = self.conv.weight.sum(1, keepdim=True) if maps.shape[1] == self.copies else self.conv.weight
        in_c = self._compiled_suits(maps, weight)
        if self.norm.training:
            moments = compiled.patch_moments(maps, self.padding) if in_c else self._patch_moments(maps)
            weight, bias = self.folded(weight, *self._batch_statistics(maps, weight, *moments))
        else:
            weight, bias = self.folded(weight, *self.running_statistics())
        if in_c:
            return compiled.first_block(maps, weight, bias, self.padding)
        if not self.norm.training:
            return max_pool(self.convolve(maps, weight, bias)).relu_()
        parts = maps.split(_CACHED_IMAGES if maps.is_cpu else len(maps))
        pooled = torch.cat([max_pool(self.convolve(part, weight, None)) for part in parts])
        return (pooled + bias.to(maps.dtype)[:, None, None]).relu_()

    def _patch_moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each copy's mean and covariance."""
        planes = F.pad(images.to(torch.float32, memory_format=torch.contiguous_format), [self.padding] * 4)
        patches = planes.unfold(2, 3, 1).unfold(3, 3, 1).permute(1, 4, 5, 0, 2, 3).flatten(3).flatten(0, 2)
        count = patches.shape[1]
        patches = patches.view(self.copies, -1, count)
        centre = patches.mean(2, keepdim=True)
        patches -= centre
        return centre, patches @ patches.mT / count

    def _batch_statistics(
        self, images: Tensor, weight: Tensor, centre: Tensor, covariance: Tensor
    ) -> tuple[Tensor, Tensor]:
        count = len(images) * math.prod(side + 2 * self.padding - 2 for side in images.shape[2:])
        rows = weight.reshape(self.copies, WIDTH, -1)
        mean = (rows @ centre).flatten()
        variance = (rows @ covariance * rows).sum(2).clamp(min=0).flatten()
        self._track(mean, variance, count)
        return mean, variance


class Conv4(nn.Sequential):
    """It may be a stack of copies (core/engine/stacking.py). Images are then each copy's in turn."""

    @property
    def copies(self) -> int:
        first = self[0]
        assert isinstance(first, Block)
        return first.copies

    @property
    def blocks(self) -> tuple[nn.Module, ...]:
        return tuple(self)

    def embed(self, images: Tensor) -> Tensor:
        return in_turn(self(side_by_side(images, self.copies)), self.copies)

    def shape(self, image_size: int) -> tuple[int, int, int]:
        side = image_size
        for block in self:
            assert isinstance(block, Block)
            side = (side - 2 + 2 * block.padding) // (1 + block.pool)
        return side, side, WIDTH


def conv4(large_maps: bool = False) -> Conv4:
    """With `large_maps`, Sung et al.'s form, which pools twice and leaves the rest to the method."""
    if large_maps:
        unpooled = (Block(WIDTH, pool=False) for _ in range(2))
        return Conv4(FirstBlock(padding=0), Block(WIDTH, padding=0), *unpooled)
    return Conv4(FirstBlock(), Block(WIDTH), Block(WIDTH), Block(WIDTH))
