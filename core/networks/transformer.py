"""The transformer that DINOv2 and SigLIP 2 share.

It is our own, so that a model file opens without transformers, which also takes seconds to import. Each
network is made on the meta device and then given its weights, since drawing random ones would take a second.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from fsl_tui.core.devices import Compute
from fsl_tui.core.networks.base import Backbone, Layers, Weights, autocast_for, channels_first

HEAD_WIDTH, EPSILON = 64, 1e-6
_WEIGHT_AND_BIAS = ("weight", "bias")


class TransformerBlock(nn.Module):
    """Self-attention and a perceptron, each after a LayerNorm. Tokens are (sequences, tokens, width).

    The matrix products run in the precision of their weights, while the tokens stay in float32.
    """

    def __init__(self, width: int, hidden: int, gelu: str) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, EPSILON), nn.LayerNorm(width, EPSILON)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.gelu, self.fc2 = nn.Linear(width, hidden), nn.GELU(gelu), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor, wanted: int | None = None) -> Tensor:
        """With `wanted`, only so many of the first tokens are returned, which saves most of the work."""
        dtype = self.qkv.weight.dtype
        query_key_value = self.qkv(self.norm1(tokens).to(dtype)).unflatten(2, (3, -1, HEAD_WIDTH))
        query, key, value = query_key_value.permute(2, 0, 3, 1, 4)
        if wanted:
            tokens, query = tokens[:, :wanted], query[:, :, :wanted]
        if query.is_cpu and query.dtype is not dtype:
            # Under autocast, this is 2 to 7 times as fast as PyTorch's own kernel, most of all backwards.
            attended = (query / HEAD_WIDTH**0.5 @ key.mT).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return torch.add(tokens, self.fc2(self.gelu(self.fc1(self.norm2(tokens).to(dtype)))))


class VisionTransformer(Backbone):
    """A vision transformer (Dosovitskiy et al. 2021), whose sizes are those of its weights.

    It takes only images of `image_size`, which its position embeddings decide. A subclass adds its own
    layers, and then calls `assign_weights`.
    """

    summarised: int | None = None  # how many of the first tokens `summarise` reads, if not all

    def __init__(self, weights: Weights, gelu: str) -> None:
        super().__init__()
        width, _, patch, _ = weights["patches.weight"].shape
        self._side = math.isqrt(weights["positions"].shape[-2])  # in patches
        self.image_size = self._side * patch
        with torch.device("meta"):
            self.patches = nn.Conv2d(3, width, patch, stride=patch)
            self.positions = nn.Parameter(torch.empty(weights["positions"].shape))
            self.norm = nn.LayerNorm(width, EPSILON)
        self.layers = make_blocks(weights, gelu)

    @abstractmethod
    def tokenise(self, pixels: Tensor) -> Tensor:
        """Turn (N, 3, side, side) from 0 to 1 into the first block's tokens. The patches' come last."""

    @abstractmethod
    def summarise(self, tokens: Tensor) -> Tensor:
        """Turn the last block's tokens into (N, width)."""

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return tuple(self.layers)

    def embed(self, images: Tensor) -> Tensor:
        return self.embed_layers(images, ())[0]

    def embed_layers(self, images: Tensor, numbers: Collection[int] | None = None) -> tuple[Tensor, Layers]:
        layers = {}
        with autocast_for(images):
            tokens = self.tokenise(channels_first(images))
            for number, block in enumerate(self.layers, 1):
                read = numbers is None or number in numbers
                tokens = block(tokens, None if read or number < len(self.layers) else self.summarised)
                if read:
                    layers[number] = tokens[:, -(self._side**2) :].unflatten(1, (self._side, self._side))
            return self.summarise(tokens)[:, None, None].to(images.dtype), layers

    def patch_tokens(self, normalised: Tensor) -> Tensor:
        """Embed each patch of normalised pixels, together with its position."""
        tokens: Tensor = self.patches(normalised).flatten(2).mT
        return tokens + self.positions


def make_blocks(weights: Weights, gelu: str) -> nn.ModuleList:
    """Return empty blocks that fit these weights. Block n has the weights n.norm1, n.qkv, n.out and so on."""
    hidden, width = weights["0.fc1.weight"].shape
    depth = sum(name.endswith(".qkv.weight") for name in weights)
    with torch.device("meta"):
        return nn.ModuleList(TransformerBlock(width, hidden, gelu) for _ in range(depth))


def assign_weights(network: nn.Module, weights: Weights, compute: Compute) -> None:
    """Make `weights` the parameters of a network whose blocks are its `layers`, and set evaluation mode.

    The blocks' matrices are kept in `compute.dtype`, which saves a frozen network converting them at each
    call. So a network that will be trained must be given float32.
    """
    state = {}
    for name, values in weights.items():
        in_block = name[0].isdigit()
        dtype = compute.dtype if in_block and "norm" not in name else torch.float32
        state[f"layers.{name}" if in_block else name] = values.to(compute.device, dtype)
    network.load_state_dict(state, assign=True)
    network.eval()


def resize_positions(trained: Tensor, side: int) -> Tensor:
    """Stretch the position embeddings of a square, (patches, width), to `side` patches a side."""
    grid = trained.float().T.unflatten(1, (math.isqrt(len(trained)), -1))
    return F.interpolate(grid[None], side, mode="bicubic")[0].flatten(1).T


def resize_picture(picture: Image.Image, height: int, width: int, mode: str) -> Tensor:
    """Return (height, width, 3) from 0 to 1, resized as transformers does it. Pillow rounds differently."""
    pixels = torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1).contiguous()
    return F.interpolate(pixels[None], (height, width), mode=mode, antialias=True)[0].permute(1, 2, 0) / 255


def rename_layers(published: Mapping[str, Tensor], names: Mapping[str, str]) -> Weights:
    """Return the weight and bias of some layers under our names. `names` maps ours to the published ones."""
    return {
        f"{ours}.{kind}": published[f"{theirs}.{kind}"]
        for ours, theirs in names.items()
        for kind in _WEIGHT_AND_BIAS
    }


def rename_blocks(published: Weights, prefix: str, names: Mapping[str, str], qkv: Sequence[str]) -> Weights:
    """Return the weights of all blocks under our names. Those of block n are published as PREFIX.n.NAME.

    `names` maps ours to the published ones. `qkv` names the layers of query, key and value, which we join.
    """
    weights: Weights = {}
    for number in range(sum(name.endswith(f".{names['norm1']}.weight") for name in published)):
        in_block = {f"{number}.{ours}": f"{prefix}.{number}.{theirs}" for ours, theirs in names.items()}
        weights |= rename_layers(published, in_block)
        for kind in _WEIGHT_AND_BIAS:
            roles = [published[f"{prefix}.{number}.{role}.{kind}"] for role in qkv]
            weights[f"{number}.qkv.{kind}"] = torch.cat(roles)
    return weights
