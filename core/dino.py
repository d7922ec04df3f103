"""Frozen DINOv2-small features (Oquab et al. 2024), through the optional `transformers` package."""

import os
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from core.device import Compute
from core.errors import JobError
from core.extras import DINO_MODEL, DINO_VARIABLE, is_offline, why_no_dino

# Half the side that it was trained at, for a quarter of the work.
SIZE = 112
WIDTH = 384
_IMAGES_PER_CALL = 16
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load_model() -> Any:
    """From the folder that FSL_TUI_DINO names, else from the model hub or its cache on this machine."""
    if reason := why_no_dino():
        raise JobError(reason)
    return _load(os.environ.get(DINO_VARIABLE), is_offline())


@lru_cache(maxsize=1)
def _load(folder: str | None, offline: bool) -> Any:
    from transformers import Dinov2Model
    from transformers.utils import logging

    logging.disable_progress_bar()
    if folder and not Path(folder).is_dir():
        raise JobError(
            f"{DINO_VARIABLE} is {folder}, which isn't a folder. Point it at a copy of {DINO_MODEL}."
        )
    try:
        model, report = Dinov2Model.from_pretrained(
            folder or DINO_MODEL,
            local_files_only=offline,
            use_safetensors=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        cause = "downloads are switched off" if offline and not folder else str(error).partition("\n")[0]
        raise JobError(
            f"Can't load the weights of DINOv2 ({cause}). Allow the download, or set {DINO_VARIABLE} to a "
            f"folder with a copy of {DINO_MODEL}."
        ) from None
    if report["missing_keys"] or model.config.hidden_size != WIDTH:
        raise JobError(f"{folder} holds another model than {DINO_MODEL}.")
    return model


class Dino:
    def __init__(self, compute: Compute, model: Any = None) -> None:
        self.model = (model or load_model()).to(compute.device).eval()
        self._compute = compute

    @torch.no_grad()
    def embed(self, pictures: Iterable[Image.Image]) -> NDArray[np.float32]:
        """(pictures, 384): the class token, at unit length."""
        device, dtype = self._compute.device, self._compute.dtype
        mean, deviation = (torch.tensor(values, device=device) for values in (_MEAN, _DEVIATION))
        squares = (
            np.asarray(p.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC)) for p in pictures
        )
        parts = []
        while batch := list(islice(squares, _IMAGES_PER_CALL)):
            pixels = (torch.from_numpy(np.stack(batch)).to(device) / 255 - mean) / deviation
            with torch.autocast(device.type, torch.bfloat16, enabled=dtype is torch.bfloat16):
                tokens = self.model(pixel_values=pixels.permute(0, 3, 1, 2)).pooler_output
            parts.append(F.normalize(tokens.float(), dim=1).cpu().numpy())
        return np.concatenate(parts)
