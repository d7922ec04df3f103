"""Training's 3 x 3 convolutions with about half the arithmetic: Winograd's way (Lavin and Gray 2016).

PyTorch's float32 convolution already runs at a CPU's peak, so only fewer multiplications can be faster. A map
is cut into tiles. Tiles and kernels are transformed so that convolving becomes one matrix product for each
place in a tile, and the products are transformed back. The values differ from the plain ones by rounding: a
few parts in a million. The backward pass gains most, because it reuses the transformed tiles.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fsl_tui.core.networks.fast_paths import takes
from fsl_tui.core.specs.fast_paths import FastPath

# By the side of an output tile: where the polynomials are evaluated, besides infinity. These round least.
_POINTS = {4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 5: (1 / 3, -1 / 3, 1, -1, 2, -2)}
_VALUES_PER_CALL = 2**20  # of the maps. The transformed tiles of so many stay in the cache
_MOST_VALUES = 2**24  # the backward pass keeps the tiles, which take twice the maps' memory
_FEWEST = 2**26  # multiplications. With fewer, starting the many small steps takes longer
_WORTHWHILE = 0.75  # of the plain way's multiplications. The rest goes to moving the tiles
_FEWEST_CHANNELS = {"AVX512": 128}  # there the plain way is so quick that moving narrower tiles loses


def conv3x3(maps: Tensor, weight: Tensor, bias: Tensor | None, padding: int, groups: int = 1) -> Tensor:
    """As F.conv2d. It takes the shorter way only where that pays: in training, in float32 on a CPU."""
    training = torch.is_grad_enabled() and weight.requires_grad
    plain = maps.is_cpu and maps.dtype is torch.float32 and not torch.is_autocast_enabled("cpu")
    laid_out = maps.stride(1) == 1  # channels last, as the result is
    suited = training and plain and laid_out and groups == 1 and maps.numel() <= _MOST_VALUES
    tile = _best_tile(maps.shape, len(weight), padding) if suited else None
    if tile and takes(FastPath.WINOGRAD):
        return by_tiles(maps, weight, bias, padding, tile)
    return F.conv2d(maps, weight, bias, padding=padding, groups=groups)


class InPlaceOfConv2d(TorchFunctionMode):
    """Inside it, a module's own 3 x 3 convolutions go through `conv3x3`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        match (func is F.conv2d and not kwargs) and args:
            case (maps, weight, bias, (1, 1), (1, 1), (1, 1), 1) if weight.shape[2:] == (3, 3):
                return conv3x3(maps, weight, bias, padding=1)  # the three pairs: stride, padding, dilation
        return func(*args, **kwargs or {})


def _best_tile(shape: torch.Size, kernels: int, padding: int) -> int | None:
    images, channels, *sides = shape
    height, width = (side + 2 * padding - 2 for side in sides)
    if max(channels, kernels) < _FEWEST_CHANNELS.get(torch.backends.cpu.get_cpu_capability(), 0):
        return None

    def multiplications(tile: int) -> int:
        places, tiles = (tile + 2) ** 2, images * -(-height // tile) * -(-width // tile)
        per_tile = places * channels + channels * kernels + tile**2 * kernels
        return places * (tiles * per_tile + 9 * channels * kernels)

    best = min(_POINTS, key=multiplications)
    plain = images * height * width * 9 * channels * kernels
    return best if plain >= _FEWEST and multiplications(best) < _WORTHWHILE * plain else None


def by_tiles(maps: Tensor, weight: Tensor, bias: Tensor | None, padding: int, tile: int) -> Tensor:
    """maps: (images, channels, height, width). The result lies channels last."""
    of_tiles, of_kernels, back = (torch.from_numpy(own).to(maps.dtype) for own in _for_both_axes(tile))
    kernels, channels = weight.shape[:2]
    height, width = (side + 2 * padding - 2 for side in maps.shape[2:])
    rows, columns, places = -(-height // tile), -(-width // tile), len(of_tiles)
    factors = (of_kernels @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(places, channels, kernels)

    def convolved(part: Tensor) -> Tensor:
        tiles = _Tiles.apply(part, tile, padding)
        products = (of_tiles @ tiles.view(places, -1)).view(places, -1, channels) @ factors
        found: Tensor = (back @ products.view(places, -1)).view(tile, tile, -1, rows, columns, kernels)
        return found.permute(2, 3, 0, 4, 1, 5).reshape(-1, rows * tile, columns * tile, kernels)

    given, calls = maps.permute(0, 2, 3, 1), -(-maps.numel() // _VALUES_PER_CALL)
    whole = convolved(given) if calls == 1 else torch.cat([convolved(part) for part in given.chunk(calls)])
    if whole.shape[1:3] != (height, width):
        whole = whole[:, :height, :width].contiguous()
    return (whole if bias is None else whole + bias).permute(0, 3, 1, 2)


def transforms(tile: int) -> tuple[np.ndarray, ...]:
    """The paper's Bᵀ, G and Aᵀ."""

    def powers(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(powers(tile + 2)).T, powers(3), powers(tile).T


@cache
def _for_both_axes(tile: int) -> tuple[np.ndarray, ...]:
    return tuple(np.kron(own, own) for own in transforms(tile))


class _Tiles(torch.autograd.Function):
    """(images, height, width, channels) to (tile + 2, tile + 2, images, rows, columns, channels).

    Neighbours overlap by two. PyTorch's own gradient of `unfold` would take longer than the convolution.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, tile: int, padding: int) -> Tensor:
        below, right = (padding + -(side + 2 * padding - 2) % tile for side in maps.shape[1:3])
        padded = F.pad(maps, (0, 0, padding, right, padding, below))
        tiles = padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile)
        return tiles.permute(4, 5, 0, 1, 2, 3).contiguous()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.sides, ctx.tile, ctx.padding = inputs[0].shape[1:3], *inputs[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        tile, start, (height, width) = ctx.tile, ctx.padding, ctx.sides
        given = gradients[0].permute(2, 3, 0, 4, 1, 5)
        images, rows, _, columns, _, channels = given.shape
        summed = given.new_zeros(images, rows + 1, tile, columns + 1, tile, channels)
        for down, band in enumerate(given.split(tile, 2)):
            for across, piece in enumerate(band.split(tile, 4)):
                high, wide = piece.shape[2], piece.shape[4]
                summed[:, down : down + rows, :high, across : across + columns, :wide].add_(piece)
        whole = summed.view(images, (rows + 1) * tile, -1, channels)
        return whole[:, start : start + height, start : start + width], None, None
