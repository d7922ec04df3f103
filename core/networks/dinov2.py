"""Frozen DINOv2-small (Oquab et al. 2024). The dino extra fetches its weights."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.memory import raise_if_out_of_memory
from fsl_tui.core.errors import InputError, JobError
from fsl_tui.core.extras import DINO_MODEL, DINO_VARIABLE, is_offline, why_no_dino
from fsl_tui.core.networks import hub
from fsl_tui.core.networks.pinned import PINNED
from fsl_tui.core.networks.transformer import DEPTH, KINDS, Transformer, Weights, positions_for, renamed

SIZE = 112  # for descriptors and clusters: half the usual side, for a quarter of the work
_WEIGHTS = "model.safetensors"
DOWNLOAD_BYTES = PINNED[DINO_MODEL].file(_WEIGHTS).size
PATCH, _WIDTH, _TRAINED_SIDE = 14, 384, 37
_POSITIONS = "embeddings.position_embeddings"
_IMAGES_PER_CALL = 16
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_weights(size: int = SIZE) -> Weights:
    """From the folder that FSL_TUI_DINO names, else from the model hub or its cache on this machine."""
    if reason := why_no_dino():
        raise JobError(reason)
    published = _load(os.environ.get(DINO_VARIABLE))
    first, grid = published[_POSITIONS][0].float().split([1, _TRAINED_SIDE**2])
    return published | {_POSITIONS: torch.cat([first, positions_for(grid, size // PATCH)])[None]}


def must_download() -> bool:
    """Whether `load_weights` would."""
    if why_no_dino() or is_offline() or os.environ.get(DINO_VARIABLE):
        return False
    return not hub.cached(DINO_MODEL, _WEIGHTS)


@lru_cache(maxsize=1)
def _load(folder: str | None) -> Weights:
    remedy = f"set {DINO_VARIABLE} to a folder with a copy of {DINO_MODEL}"
    if not folder and is_offline() and not hub.cached(DINO_MODEL, _WEIGHTS):
        raise JobError(
            f"Can't load the weights of DINOv2 (downloads are switched off). Allow the download, or {remedy}."
        )
    try:
        weights = load_file(Path(folder, _WEIGHTS) if folder else hub.download_whole(DINO_MODEL, _WEIGHTS))
    except (InputError, OSError, SafetensorError) as error:
        raise_if_out_of_memory(error, "loading DINOv2")
        cause = str(error).removesuffix(".")
        raise JobError(f"Can't load the weights of DINOv2: {cause}. You can also {remedy}.") from None
    if _POSITIONS not in weights or weights[_POSITIONS].shape != (1, 1 + _TRAINED_SIDE**2, _WIDTH):
        raise JobError(f"{folder} holds another model than {DINO_MODEL}.")
    return weights


def square(picture: Image.Image) -> NDArray[np.uint8]:
    return np.asarray(picture.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


class Tower(Transformer):
    """`weights` have their published names."""

    def __init__(self, weights: Weights, compute: Compute) -> None:
        published = {name: values.float() for name, values in weights.items()}
        ours = renamed(published, {"patches": "embeddings.patch_embeddings.projection", "norm": "layernorm"})
        ours["first"] = published["embeddings.cls_token"] + published[_POSITIONS][:, :1]
        ours["positions"] = published[_POSITIONS][:, 1:]
        for number in range(DEPTH):
            ours |= _block(published, number)
        super().__init__(ours, compute)

    def __call__(self, pixels: Tensor, wanted: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        """From pixels of 0 to 1: the class token, and each wanted layer's patches."""
        mean, deviation = (pixels.new_tensor(values)[:, None, None] for values in (_MEAN, _DEVIATION))
        first, patches = self.weights["first"].expand(pixels.shape[0], -1, -1), []
        given = torch.cat([first, self.patches((pixels - mean) / deviation)], dim=1)
        for number, tokens in enumerate(self.blocks(given), 1):
            if number in wanted:
                patches.append(tokens[:, 1:])
        return self.norm(tokens[:, 0], "norm"), patches


class Dino:
    """It sees images at SIZE."""

    def __init__(self, compute: Compute, weights: Weights | None = None) -> None:
        self._tower, self._device = Tower(weights or load_weights(), compute), compute.device

    def embed(self, pictures: Iterable[Image.Image]) -> NDArray[np.float32]:
        """(pictures, 384): the class token, at unit length."""
        squares, parts = map(square, pictures), []
        while batch := list(islice(squares, _IMAGES_PER_CALL)):
            parts.append(F.normalize(self.layers(batch, ())[0], dim=1).numpy())
        return np.concatenate(parts)

    @torch.no_grad()
    def layers(
        self, squares: Sequence[NDArray[np.uint8]], wanted: Sequence[int]
    ) -> tuple[Tensor, list[Tensor]]:
        """The class tokens, and for each wanted layer its patches: (images, 384, 8, 8). All on the CPU."""
        pixels = torch.from_numpy(np.stack(squares)).to(self._device).permute(0, 3, 1, 2) / 255
        token, patches = self._tower(pixels, wanted)
        maps = [self._tower.norm(own, "norm").mT.unflatten(-1, (SIZE // PATCH, -1)) for own in patches]
        return token.cpu(), [own.cpu() for own in maps]


def _block(published: Weights, number: int) -> Weights:
    """Each LayerScale is folded into the projection before it."""
    layer = f"encoder.layer.{number}"
    same = {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1"}
    block = renamed(published, {ours: f"{layer}.{theirs}" for ours, theirs in same.items()})
    for kind in KINDS:
        roles = (f"{layer}.attention.attention.{role}.{kind}" for role in ("query", "key", "value"))
        block[f"qkv.{kind}"] = torch.cat([published[role] for role in roles])
        for ours, theirs, scale in (("out", "attention.output.dense", 1), ("fc2", "mlp.fc2", 2)):
            factors = published[f"{layer}.layer_scale{scale}.lambda1"]
            block[f"{ours}.{kind}"] = (published[f"{layer}.{theirs}.{kind}"].t() * factors).t()
    return {f"{number}.{name}": values for name, values in block.items()}
