"""Frozen SigLIP 2, base size (Tschannen et al. 2025): its tower for images, and its tower for text."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.networks.transformer import DEPTH, KINDS, Transformer, Weights, positions_for, renamed

PATCH, TOKENIZER = 16, "tokenizer.json"
_HEADS, _TEXT_TOKENS = 12, 64
_VOCABULARY = "text_model.embeddings.token_embedding.weight"


def image_weights(folder: Path, size: int) -> Weights:
    published = _tower(folder, "vision_model.")
    names = {
        "patches": "embeddings.patch_embedding",
        "norm": "post_layernorm",
        "pool.out": "head.attention.out_proj",
        "pool.norm": "head.layernorm",
        "pool.fc1": "head.mlp.fc1",
        "pool.fc2": "head.mlp.fc2",
    }
    # One fixed query pools the patches, so its product with the keys' weights is fixed too.
    (query, key, value), biases = (published[f"head.attention.in_proj_{kind}"].chunk(3) for kind in KINDS)
    probe = F.linear(published["head.probe"].flatten(), query, biases[0]).view(_HEADS, -1)
    keys = torch.einsum("hd,hdw->wh", probe, key.unflatten(0, (_HEADS, -1))) / probe.shape[1] ** 0.5
    return (_blocks(published) | renamed(published, names)) | {
        "positions": positions_for(published["embeddings.position_embedding.weight"], size // PATCH),
        "pool.keys": keys,
        "pool.values": value.unflatten(0, (_HEADS, -1)),
        "pool.bias": biases[2],
    }


class ImageTower(Transformer):
    def __init__(self, weights: Weights, compute: Compute) -> None:
        super().__init__(weights, compute, gelu="tanh")

    def __call__(self, pixels: Tensor, wanted: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """From pixels of 0 to 1: the pooled output, and each wanted layer's patches."""
        patches = []
        for number, tokens in enumerate(self.blocks(self.patches(2 * pixels - 1)), 1):
            if number in wanted:
                patches.append(tokens)
        tokens = self.norm(tokens, "norm")
        attended = (tokens @ self.weights["pool.keys"]).softmax(1).mT @ tokens
        values = torch.einsum("ihw,hdw->ihd", attended, self.weights["pool.values"]).flatten(1)
        pooled = self.linear(values + self.weights["pool.bias"], "pool.out")
        return pooled + self.perceptron(self.norm(pooled, "pool.norm"), "pool"), patches


class TextTower(Transformer):
    def __init__(self, folder: Path, tokenizer: Path, compute: Compute) -> None:
        from tokenizers import Tokenizer

        published = _tower(folder, "text_model.")
        weights = _blocks(published) | renamed(published, {"norm": "final_layer_norm", "head": "head"})
        weights["positions"] = published["embeddings.position_embedding.weight"]
        super().__init__(weights, compute, gelu="tanh")
        self._folder, self._tokenizer = folder, Tokenizer.from_file(str(tokenizer))
        self._tokenizer.enable_padding(length=_TEXT_TOKENS)
        self._tokenizer.enable_truncation(_TEXT_TOKENS)

    @torch.no_grad()
    def __call__(self, text: str) -> Tensor:
        """A unit vector, near the output for images that the text describes."""
        with safe_open(self._folder / "model.safetensors", "pt") as file:
            table = file.get_slice(_VOCABULARY)
            words = torch.stack([table[number] for number in self._tokenizer.encode(text.lower()).ids])
        positions = self.weights["positions"]
        *_, tokens = self.blocks(words[None].to(positions.device) + positions)
        return F.normalize(self.linear(self.norm(tokens[0, -1], "norm"), "head"), dim=0).cpu()


def _tower(folder: Path, prefix: str) -> Weights:
    """Without the vocabulary, which is half of the file."""
    with safe_open(folder / "model.safetensors", "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix) and name != _VOCABULARY]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def _blocks(published: Weights) -> Weights:
    parts = {
        "norm1": "layer_norm1",
        "out": "self_attn.out_proj",
        "norm2": "layer_norm2",
        "fc1": "mlp.fc1",
        "fc2": "mlp.fc2",
    }
    weights: Weights = {}
    for number in range(DEPTH):
        layer = f"encoder.layers.{number}"
        weights |= renamed(published, {f"{number}.{ours}": f"{layer}.{own}" for ours, own in parts.items()})
        for kind in KINDS:
            roles = [published[f"{layer}.self_attn.{role}_proj.{kind}"] for role in "qkv"]
            weights[f"{number}.qkv.{kind}"] = torch.cat(roles)
    return weights
