"""The entry points of conv4.c as PyTorch operations, with first derivatives.

They take and give maps as (images, channels, height, width), which lie channels last.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from fsl_tui.core.networks.compiled.library import library, why_not
from fsl_tui.core.networks.fast_paths import is_off, takes
from fsl_tui.core.networks.winograd import transforms
from fsl_tui.core.specs.fast_paths import FastPath

_WIDTH, _TILE, _PATCH = 64, 5, 32  # as in conv4.c
_SMALLEST_SIDE = 4  # that leaves a pixel after any block
_allowed = ContextVar("allowed", default=False)


@contextmanager
def allowed() -> Iterator[None]:
    """Around the engine's own calls. Others may want a second derivative, `vmap` or an ONNX graph."""
    token = _allowed.set(True)
    try:
        yield
    finally:
        _allowed.reset(token)


def available() -> bool:
    return not is_off(FastPath.COMPILED) and not why_not()


def suit(maps: Tensor, weight: Tensor) -> bool:
    """Whether they take the block with this kernel: a first one of an image, or one of 64 channels."""
    channels = maps.shape[1]
    fits = len(weight) == _WIDTH and channels == weight.shape[1] and min(maps.shape[2:]) >= _SMALLEST_SIDE
    known = channels == _WIDTH or (channels in (1, 3) and not maps.requires_grad)
    plain = maps.is_cpu and maps.dtype is weight.dtype is torch.float32
    return _allowed.get() and fits and known and plain and available() and takes(FastPath.COMPILED)


def conv3x3(maps: Tensor, weight: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """As F.conv2d, by Winograd's way. With a bias there is no gradient."""
    if bias is None:
        return _as_maps(_Convolution.apply(_as_pixels(maps), weight, padding))
    return _as_maps(_convolved(_as_pixels(maps), weight.permute(2, 3, 1, 0), bias, padding))


def pool(maps: Tensor) -> Tensor:
    """A 2 x 2 max-pool and ReLU, without a gradient."""
    pixels = _as_pixels(maps)
    out, _ = _room_to_pool(pixels.shape, training=False)
    _call("pool", pixels, None, out, None, *pixels.shape[:3])
    return _as_maps(out)


def normalise_and_pool(maps: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor, Tensor]:
    """As `norm` in training and then `pool`. It also gives the mean and variance, and moves nothing."""
    out, mean, variance = _NormalisedPool.apply(_as_pixels(maps), norm.weight, norm.bias, norm.eps)
    return _as_maps(out), mean, variance


def first_block(images: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    """As F.conv2d and then `pool`."""
    kernel = torch.cat([weight.permute(2, 3, 1, 0).flatten(0, 2), bias[None]])
    return _as_maps(_FirstBlock.apply(_padded(images, padding), kernel, kernel.requires_grad))


def patch_moments(images: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the 3 x 3 patches, whose values are in the order of a kernel's."""
    pixels, sums = _padded(images, padding), torch.zeros(_PATCH, _PATCH, dtype=torch.float64)
    _call("patch_products", pixels, sums, *pixels.shape)
    values = 9 * images.shape[1]
    order = torch.arange(values).view(9, -1).T.flatten()
    means = sums / sums[values, values]  # the 1 that follows each patch counts them
    centre = means[order, values:][:, :1]
    return centre.float(), (means[order][:, order] - centre @ centre.T).float()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, weight: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(pixels, weight)
        ctx.padding = padding
        return _convolved(pixels, weight.permute(2, 3, 1, 0), None, padding)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (pixels, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        of_kernel = pixels.new_empty(3, 3, _WIDTH, _WIDTH)
        _call("kernel_gradient", _transforms(), pixels, gradient, of_kernel, *pixels.shape[:3], ctx.padding)
        of_pixels = _convolved(gradient, weight.permute(2, 3, 0, 1).flip(0, 1), None, 2 - ctx.padding)
        return of_pixels, of_kernel.permute(3, 2, 0, 1), None


def _convolved(pixels: Tensor, kernel: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    images, height, width, _ = pixels.shape
    out = pixels.new_empty(images, height + 2 * padding - 2, width + 2 * padding - 2, _WIDTH)
    bias = pixels.new_zeros(_WIDTH) if bias is None else bias.contiguous()
    _call("convolve", _transforms(), pixels, kernel.contiguous(), bias, out, images, height, width, padding)
    return out


class _NormalisedPool(torch.autograd.Function):
    """Ioffe and Szegedy 2015, algorithm 1 and section 3. Figures per channel are in float64."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor, ...]:
        count, sums = pixels.shape[:3].numel(), np.zeros((2, _WIDTH))
        _call("channel_sums", pixels, torch.from_numpy(sums), count)
        mean = sums[0] / count
        variance = np.maximum(sums[1] / count - mean**2, 0)
        spread = np.sqrt(variance + eps)
        scale = weight.numpy() / spread
        out, winners = _room_to_pool(pixels.shape, training=True)
        _call("pool", pixels, _single(scale, bias.numpy() - mean * scale), out, winners, *pixels.shape[:3])
        ctx.save_for_backward(pixels, winners)
        ctx.figures, statistics = (count, mean, spread, scale), _single(mean, variance).unbind()
        ctx.mark_non_differentiable(*statistics)
        return out, *statistics

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (pixels, winners), (count, mean, spread, scale) = ctx.saved_tensors, ctx.figures
        gradient, sums, out = gradient.contiguous(), np.zeros((2, _WIDTH)), torch.empty_like(pixels)
        _call(
            "winner_sums", pixels, _single(mean), gradient, winners, torch.from_numpy(sums), *pixels.shape[:3]
        )
        of_bias, of_weight = sums[0], sums[1] / spread
        slope = -scale * of_weight / spread / count
        through = _single(slope, -scale * of_bias / count - slope * mean)
        _call("unpool", pixels, through, _single(scale), gradient, winners, out, *pixels.shape[:3])
        return out, _single(of_weight)[0], _single(of_bias)[0], None


def _single(*rows: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(rows, dtype=np.float32))


class _FirstBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pixels: Tensor, kernel: Tensor, training: bool) -> Tensor:
        images, height, width, _ = pixels.shape
        out, winners = _room_to_pool((images, height - 2, width - 2), training)
        _call("first_block", pixels, kernel, out, winners, *pixels.shape)
        ctx.save_for_backward(pixels, winners)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, None]:
        pixels, winners = ctx.saved_tensors
        by_image = pixels.new_zeros(len(pixels), 9 * pixels.shape[3] + 1, _WIDTH)
        _call("first_gradient", pixels, gradient.contiguous(), winners, by_image, *pixels.shape)
        return None, by_image.sum(0), None


def _room_to_pool(shape: Sequence[int], training: bool) -> tuple[Tensor, Tensor | None]:
    images, height, width = shape[:3]
    out = torch.empty(images, height // 2, width // 2, _WIDTH, dtype=torch.float32)
    return out, torch.empty_like(out, dtype=torch.int32) if training else None


def _call(name: str, *arguments: Tensor | int | None) -> None:
    assert all(own.is_contiguous() for own in arguments if isinstance(own, Tensor))
    passed = [
        ctypes.c_long(own)
        if isinstance(own, int)
        else ctypes.c_void_p(None if own is None else own.data_ptr())
        for own in arguments
    ]
    if getattr(library(), name)(*passed):
        raise MemoryError


@cache
def _transforms() -> Tensor:
    return torch.from_numpy(np.concatenate([own.ravel() for own in transforms(_TILE)])).float()


def _as_pixels(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous()


def _as_maps(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2)


def _padded(images: Tensor, padding: int) -> Tensor:
    return F.pad(images.permute(0, 2, 3, 1), (0, 0, *[padding] * 4)).contiguous()
