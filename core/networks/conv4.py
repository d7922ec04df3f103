"""Conv-4 (Vinyals et al. 2016, Matching Networks for One Shot Learning).

A Conv-4 can also be a stack: several copies of the network that run as one, with grouped convolutions. A GPU
adapts to many episodes at once in this way (core/engine/cuda.py).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsl_tui.core.devices import has_onednn, layout
from fsl_tui.core.networks.base import Backbone

WIDTH = 64


class Block(nn.Module):
    """A 3 x 3 convolution, BatchNorm, an optional 2 x 2 max-pool and ReLU, in the precision of its input.

    It gives the textbook block's values for less work. BatchNorm cancels a bias, so the convolution has none.
    Pooling commutes with ReLU, so it goes first. In evaluation mode, BatchNorm is folded into the kernel.
    """

    def __init__(self, channels: int, padding: int = 1, pool: bool = True) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, WIDTH, 3, padding=padding, bias=False)
        self.norm = nn.BatchNorm2d(WIDTH)
        self.padding, self.pool = padding, pool

    @property
    def copies(self) -> int:
        """The number of copies in the stack. An ordinary block has one."""
        return len(self.conv.weight) // WIDTH

    def forward(self, maps: Tensor) -> Tensor:
        grey = maps.shape[1] == self.copies and self.conv.in_channels == 3
        return self.finish(self.convolve(maps, *self.kernel(grey)))

    def kernel(self, grey: bool = False) -> tuple[Tensor, Tensor | None]:
        """Return the weight and bias to convolve with. In evaluation mode, they include BatchNorm.

        A grey image has three equal channels, so one of them meets the kernel summed over its channels.
        """
        weight, norm = self.conv.weight.sum(1, keepdim=True) if grey else self.conv.weight, self.norm
        if norm.training:
            return weight, None
        assert norm.running_mean is not None and norm.running_var is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale

    def convolve(self, maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not maps.is_mkldnn:  # oneDNN converts the weight itself
            weight = weight.to(maps.dtype, memory_format=layout(maps.device))
        bias = None if bias is None else bias.to(maps.dtype)
        return F.conv2d(_laid_out(maps), weight, bias, padding=self.padding, groups=self.copies)

    def finish(self, convolved: Tensor) -> Tensor:
        """Apply what follows the convolution: BatchNorm unless it was folded in, pooling and ReLU."""
        maps = self.norm(_laid_out(convolved)) if self.norm.training else convolved
        # oneDNN's backward pass has no default stride.
        return F.relu(F.max_pool2d(maps, 2, stride=2) if self.pool else maps)


class Conv4(Backbone, nn.Sequential):
    """Four blocks. In a stack, a batch holds the images of each copy in turn."""

    @property
    def copies(self) -> int:
        """The number of copies in the stack. An ordinary network has one."""
        first = self[0]
        assert isinstance(first, Block)
        return first.copies

    @property
    def blocks(self) -> tuple[nn.Module, ...]:
        return tuple(self)

    def embed(self, images: Tensor) -> Tensor:
        return in_turn(self(side_by_side(images, self.copies)), self.copies)

    def embed_for_update(self, images: Tensor) -> Tensor:
        """Return what `embed` does, for one backward pass in training mode.

        On a CPU with bfloat16, the same layers run on tensors in oneDNN's layout. Its BatchNorm and pooling
        save a quarter of an update. Such tensors have no second derivatives, and few operations work on them,
        so a user's code never meets one. oneDNN's ReLU turns NaN into 0.
        """
        if not (has_onednn(images.device) and all(layer.training for layer in self.modules())):
            return self.embed(images)
        maps = self(side_by_side(images, self.copies).to_mkldnn()).to_dense()
        return in_turn(maps, self.copies).contiguous()

    def shape(self, image_size: int) -> tuple[int, int, int]:
        side = image_size
        for block in self:
            assert isinstance(block, Block)
            side = (side - 2 + 2 * block.padding) // (1 + block.pool)
        return side, side, WIDTH


def conv4(large_maps: bool = False) -> Conv4:
    """Return a new Conv-4. `large_maps` gives the form of Sung et al. 2018, which pools only twice."""
    if large_maps:
        unpooled = (Block(WIDTH, pool=False) for _ in range(2))
        return Conv4(Block(3, padding=0), Block(WIDTH, padding=0), *unpooled)
    return Conv4(Block(3), Block(WIDTH), Block(WIDTH), Block(WIDTH))


def side_by_side(maps: Tensor, copies: int) -> Tensor:
    """Turn (copies x N, height, width, channels) into (N, copies x channels, height, width) for a stack."""
    return maps.unflatten(0, (copies, -1)).permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)  # type: ignore[no-any-return]


def in_turn(maps: Tensor, copies: int) -> Tensor:
    """Undo `side_by_side`. With one copy, neither function moves any data."""
    return maps.unflatten(1, (copies, -1)).permute(1, 0, 3, 4, 2).flatten(0, 1)  # type: ignore[no-any-return]


def _laid_out(maps: Tensor) -> Tensor:
    """Maps arrive channels-last. Reorder them on a device where that layout is faulty."""
    return maps if layout(maps.device) is torch.channels_last else maps.contiguous()
