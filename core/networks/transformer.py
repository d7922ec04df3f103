"""The transformer of DINOv2 and SigLIP 2, from plain tensors.

A model file must open without the libraries that these were published for, which also take seconds to import.
"""

from collections.abc import Iterator, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_tui.core.engine.devices import Compute

Weights = dict[str, Tensor]
DEPTH, _HEAD_WIDTH, _EPSILON = 12, 64, 1e-6
KINDS = ("weight", "bias")


class Transformer:
    """Block n has the weights n.norm1, n.qkv, n.out, n.norm2, n.fc1 and n.fc2.

    Only their matrix products are in `compute.dtype`. The tokens, and all other weights, stay float32.
    """

    def __init__(self, weights: Mapping[str, Tensor], compute: Compute, gelu: str = "none") -> None:
        self.weights = {
            name: values.to(
                compute.device, compute.dtype if name[0].isdigit() and "norm" not in name else torch.float32
            )
            for name, values in weights.items()
        }
        self._gelu = gelu

    def blocks(self, tokens: Tensor) -> Iterator[Tensor]:
        """The tokens after each: (sequences, tokens, width)."""
        for number in range(DEPTH):
            roles = self.linear(self.norm(tokens, f"{number}.norm1"), f"{number}.qkv")
            mixed = F.scaled_dot_product_attention(
                *roles.unflatten(2, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
            )
            tokens = tokens + self.linear(mixed.transpose(1, 2).flatten(2), f"{number}.out")
            tokens = tokens + self.perceptron(self.norm(tokens, f"{number}.norm2"), str(number))
            yield tokens

    def patches(self, pixels: Tensor) -> Tensor:
        """Normalised pixels of (images, 3, side, side), as tokens that know their places."""
        weight, bias = self._pair("patches")
        tokens = F.conv2d(pixels, weight, bias, stride=weight.shape[-1]).flatten(2).mT
        return tokens + self.weights["positions"]

    def perceptron(self, tokens: Tensor, name: str) -> Tensor:
        return self.linear(F.gelu(self.linear(tokens, f"{name}.fc1"), approximate=self._gelu), f"{name}.fc2")

    def linear(self, tokens: Tensor, name: str) -> Tensor:
        weight, bias = self._pair(name)
        return F.linear(tokens.to(weight.dtype), weight, bias)

    def norm(self, tokens: Tensor, name: str) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[-1:], *self._pair(name), eps=_EPSILON)

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]


def positions_for(trained: Tensor, side: int) -> Tensor:
    """The position embeddings of a square, (patches, width), stretched to `side` patches a side."""
    grid = trained.float().T.unflatten(1, (round(len(trained) ** 0.5), -1))
    return F.interpolate(grid[None], side, mode="bicubic")[0].flatten(1).T


def renamed(published: Mapping[str, Tensor], names: Mapping[str, str]) -> Weights:
    """The weights and biases of the layers that `names` maps ours to."""
    return {
        f"{ours}.{kind}": published[f"{theirs}.{kind}"] for ours, theirs in names.items() for kind in KINDS
    }
