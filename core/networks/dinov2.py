"""DINOv2-small (Oquab et al. 2024). The dino extra fetches its weights."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import InputError, JobError, raise_if_out_of_memory
from fsl_tui.core.extras import DINO_MODEL, DINO_VARIABLE, is_offline, why_no_dino
from fsl_tui.core.networks import hub, transformer
from fsl_tui.core.networks.base import Weights, normalise
from fsl_tui.core.networks.transformer import VisionTransformer
from fsl_tui.core.specs.published import DINOV2, PATCHES, SMALL_SIZE

PATCH = PATCHES[DINOV2]
_WIDTH, _TRAINED_SIDE = 384, 37
_PATCHES, _POSITIONS = "embeddings.patch_embeddings.projection", "embeddings.position_embeddings"
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dinov2(VisionTransformer):
    """Its features are the class token. `published` has the weights under their published names."""

    summarised = 1

    def __init__(self, published: Weights, compute: Compute) -> None:
        weights = _convert(published)
        super().__init__(weights, gelu="none")
        self.class_token = nn.Parameter(torch.empty_like(weights["class_token"]))
        transformer.assign_weights(self, weights, compute)

    def prepare(self, pictures: Sequence[Image.Image]) -> Tensor:
        """Resize each picture's shorter side to 8/7 of `image_size`, and crop the middle."""
        size, squares = self.image_size, []
        for picture in pictures:
            height, width = (side * (size * 8 // 7) // min(picture.size) for side in picture.size[::-1])
            top, left = (height - size) // 2, (width - size) // 2
            pixels = transformer.resize_picture(picture, height, width, "bicubic")
            squares.append(pixels[top : top + size, left : left + size])
        return torch.stack(squares)

    def tokenise(self, pixels: Tensor) -> Tensor:
        patches = self.patch_tokens(normalise(pixels, _MEAN, _DEVIATION))
        return torch.cat([self.class_token.expand(pixels.shape[0], -1, -1), patches], dim=1)

    def summarise(self, tokens: Tensor) -> Tensor:
        class_token: Tensor = self.norm(tokens[:, 0])
        return class_token


class StretchedDinov2(Dinov2):
    """DINOv2 for descriptors and clusters: it sees the whole image, and gives features of length 1."""

    def prepare(self, pictures: Sequence[Image.Image]) -> Tensor:
        return torch.from_numpy(np.stack([stretch(picture, self.image_size) for picture in pictures])) / 255

    def embed(self, images: Tensor) -> Tensor:
        return F.normalize(super().embed(images), dim=-1)


def stretch(picture: Image.Image, size: int) -> NDArray[np.uint8]:
    """Stretch a whole picture to (size, size, 3)."""
    return np.asarray(picture.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))


def load_weights(size: int = SMALL_SIZE, folder: Path | None = None) -> Weights:
    """Return the published weights, with position embeddings for images of `size`.

    They come from `folder`, else from the folder that FSL_TUI_DINO names, else from the hub or its cache.
    """
    if not folder and (reason := why_no_dino()):
        raise JobError(reason)
    published = _read(folder or os.environ.get(DINO_VARIABLE))
    first, grid = published[_POSITIONS][0].float().split([1, _TRAINED_SIDE**2])
    grid = transformer.resize_positions(grid, size // PATCH)
    return published | {_POSITIONS: torch.cat([first, grid])[None]}


def bytes_to_download() -> int:
    """Return how much `load_weights` would download."""
    if why_no_dino() or is_offline() or os.environ.get(DINO_VARIABLE) or hub.cached(DINO_MODEL, hub.WEIGHTS):
        return 0
    return hub.PINNED[DINO_MODEL].file(hub.WEIGHTS).size


def _read(folder: Path | str | None) -> Weights:
    remedy = f"set {DINO_VARIABLE} to a folder with a copy of {DINO_MODEL}"
    if not folder and is_offline() and not hub.cached(DINO_MODEL, hub.WEIGHTS):
        raise JobError(
            f"Can't load the weights of DINOv2 (downloads are switched off). Allow the download, or {remedy}."
        )
    try:
        weights = load_file(Path(folder, hub.WEIGHTS) if folder else _checked_download())
    except (InputError, OSError, SafetensorError) as error:
        raise_if_out_of_memory(error, "loading DINOv2")
        cause = str(error).removesuffix(".")
        raise JobError(f"Can't load the weights of DINOv2: {cause}. You can also {remedy}.") from None
    if _POSITIONS not in weights or weights[_POSITIONS].shape != (1, 1 + _TRAINED_SIDE**2, _WIDTH):
        raise JobError(f"{folder} holds another model than {DINO_MODEL}.")
    return weights


@lru_cache(maxsize=1)  # the file is hashed once. Its tensors aren't cached, since training changes them
def _checked_download() -> Path:
    return hub.download_whole(DINO_MODEL, hub.WEIGHTS)


def _convert(published: Weights) -> Weights:
    """Return the weights under our names. Each LayerScale is folded into the projection before it."""
    published = {name: values.float() for name, values in published.items()}
    names = {"norm1": "norm1", "out": "attention.output.dense", "norm2": "norm2"}
    names |= {"fc1": "mlp.fc1", "fc2": "mlp.fc2"}
    qkv = [f"attention.attention.{role}" for role in ("query", "key", "value")]
    ours = transformer.rename_blocks(published, "encoder.layer", names, qkv)
    for name, values in ours.items():
        number, layer, _ = name.split(".")
        if scale := {"out": "layer_scale1", "fc2": "layer_scale2"}.get(layer):
            ours[name] = (values.t() * published[f"encoder.layer.{number}.{scale}.lambda1"]).t()
    ours |= transformer.rename_layers(published, {"patches": _PATCHES, "norm": "layernorm"})
    ours["class_token"] = published["embeddings.cls_token"] + published[_POSITIONS][:, :1]
    ours["positions"] = published[_POSITIONS][:, 1:]
    return ours
