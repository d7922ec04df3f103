"""SigLIP 2, base size (Tschannen et al. 2025): its network for images, and its network for text."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from fsl_tui.core.devices import Compute
from fsl_tui.core.networks import hub, transformer
from fsl_tui.core.networks.base import Weights
from fsl_tui.core.networks.transformer import EPSILON, HEAD_WIDTH, VisionTransformer
from fsl_tui.core.specs.published import PATCHES, SIGLIP2

PATCH, TOKENIZER = PATCHES[SIGLIP2], hub.TOKENIZER
_TEXT_TOKENS = 64
_VOCABULARY = "text_model.embeddings.token_embedding.weight"
_POSITIONS = "embeddings.position_embedding.weight"


class Siglip2(VisionTransformer):
    """The network for images. `weights` are those of `load_weights`, which is what a model file holds."""

    def __init__(self, weights: Weights, compute: Compute) -> None:
        super().__init__(weights, gelu="tanh")
        with torch.device("meta"):
            self.pool = _AttentionPool(*weights["pool.fc2.weight"].shape)
        transformer.assign_weights(self, weights, compute)

    def prepare(self, pictures: Sequence[Image.Image]) -> Tensor:
        size = self.image_size
        return torch.stack(
            [transformer.resize_picture(picture, size, size, "bilinear") for picture in pictures]
        )

    def tokenise(self, pixels: Tensor) -> Tensor:
        return self.patch_tokens(2 * pixels - 1)

    def summarise(self, tokens: Tensor) -> Tensor:
        pooled: Tensor = self.pool(self.norm(tokens))
        return pooled


class _AttentionPool(nn.Module):
    """One learnt query attends to all tokens. `keys` is its product with the weights of the keys."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        heads = width // HEAD_WIDTH
        self.keys = nn.Parameter(torch.empty(width, heads))
        self.values = nn.Parameter(torch.empty(heads, HEAD_WIDTH, width))
        self.bias = nn.Parameter(torch.empty(width))
        self.out, self.norm = nn.Linear(width, width), nn.LayerNorm(width, EPSILON)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        attended = (tokens @ self.keys).softmax(1).mT @ tokens
        pooled: Tensor = self.out(torch.einsum("ihw,hdw->ihd", attended, self.values).flatten(1) + self.bias)
        change: Tensor = self.fc2(F.gelu(self.fc1(self.norm(pooled)), approximate="tanh"))
        return pooled + change


class Siglip2Text(nn.Module):
    """The network for text. Its vocabulary is half of the file, so only the words in use are read."""

    def __init__(self, folder: Path, tokenizer: Path, compute: Compute) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        published = _read_tower(folder, "text_model.")
        weights = _convert_blocks(published) | {"positions": published[_POSITIONS]}
        weights |= transformer.rename_layers(published, {"norm": "final_layer_norm", "head": "head"})
        outputs, width = weights["head.weight"].shape
        with torch.device("meta"):
            self.positions = nn.Parameter(torch.empty(_TEXT_TOKENS, width))
            self.norm, self.head = nn.LayerNorm(width, EPSILON), nn.Linear(width, outputs)
        self.layers = transformer.make_blocks(weights, gelu="tanh")
        transformer.assign_weights(self, weights, compute)
        self._folder, self._tokenizer = folder, Tokenizer.from_file(str(tokenizer))
        self._tokenizer.enable_padding(length=_TEXT_TOKENS)
        self._tokenizer.enable_truncation(_TEXT_TOKENS)

    def forward(self, text: str) -> Tensor:
        """Return a vector of length 1, which lies near the features of the images that the text describes."""
        with safe_open(self._folder / hub.WEIGHTS, "pt") as file:
            vocabulary = file.get_slice(_VOCABULARY)
            words = torch.stack([vocabulary[number] for number in self._tokenizer.encode(text.lower()).ids])
        tokens = words[None].to(self.positions.device) + self.positions
        for block in self.layers:
            tokens = block(tokens)
        return F.normalize(self.head(self.norm(tokens[0, -1])), dim=0)


def load_weights(size: int, folder: Path) -> Weights:
    """Return the weights of the network for images under our names, for images of `size`."""
    published = _read_tower(folder, "vision_model.")
    names = {
        "patches": "embeddings.patch_embedding",
        "norm": "post_layernorm",
        "pool.out": "head.attention.out_proj",
        "pool.norm": "head.layernorm",
        "pool.fc1": "head.mlp.fc1",
        "pool.fc2": "head.mlp.fc2",
    }
    query, key, value = published["head.attention.in_proj_weight"].chunk(3)
    query_bias, _, value_bias = published["head.attention.in_proj_bias"].chunk(3)
    probe = F.linear(published["head.probe"].flatten(), query, query_bias).view(-1, HEAD_WIDTH)
    keys = torch.einsum("hd,hdw->wh", probe, key.unflatten(0, (-1, HEAD_WIDTH))) / HEAD_WIDTH**0.5
    return (_convert_blocks(published) | transformer.rename_layers(published, names)) | {
        "positions": transformer.resize_positions(published[_POSITIONS], size // PATCH),
        "pool.keys": keys,
        "pool.values": value.unflatten(0, (-1, HEAD_WIDTH)),
        "pool.bias": value_bias,
    }


def _read_tower(folder: Path, prefix: str) -> Weights:
    """Read the published weights for images or for text, without the vocabulary."""
    with safe_open(folder / hub.WEIGHTS, "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and name != _VOCABULARY]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def _convert_blocks(published: Weights) -> Weights:
    names = {"norm1": "layer_norm1", "out": "self_attn.out_proj", "norm2": "layer_norm2"}
    names |= {"fc1": "mlp.fc1", "fc2": "mlp.fc2"}
    qkv = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
    return transformer.rename_blocks(published, "encoder.layers", names, qkv)
