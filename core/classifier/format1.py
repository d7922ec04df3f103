"""Models that release 0.1.0 wrote. They keep its members and its float32, so they give the same answers."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel
from torch import Tensor

from fsl_tui.core.classifier.estimate import Accuracy
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.features import DINO, PIXELS, Features, FeatureSet
from fsl_tui.core.classifier.networks import Encoder
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.images.pixels import resized
from fsl_tui.core.networks.dinov2 import Dino, square
from fsl_tui.core.networks.transformer import Weights

_SIDE, _DINO_LAYERS, _DINO_GRID, _IMAGES_PER_CALL = 40, (6, 9, 12), 4, 16


class Header(BaseModel):
    """The checksum covers a dump of these very fields, in this order."""

    format: int
    classes: list[Label]
    sharpness: float
    accuracy: Accuracy | None
    encoders: list[str]
    terms: list[tuple[str, str, float]]  # member, layer, weight

    @property
    def covered(self) -> str:
        return json.dumps(self.model_dump())


class _Resized(NamedTuple):
    small: NDArray[np.uint8]
    large: NDArray[np.uint8] | None


class Members:
    """Pixels, encoders and DINOv2. `file` is what they were read from, for saving them again."""

    def __init__(
        self, header: Header, groups: Mapping[str, Weights], device: torch.device, file: tuple[str, Weights]
    ) -> None:
        self.file, self._compute = file, Compute(device, torch.float32)
        self._encoders = {
            name: Encoder(
                {k.removeprefix("encoder."): v for k, v in groups[f"encoder{n}"].items()}, torch.device("cpu")
            )
            for n, name in enumerate(header.encoders)
        }
        self._dino = Dino(self._compute, groups["dino"]) if "dino" in groups else None

    def prepare(self, image: Image.Image) -> _Resized:
        return _Resized(resized(image, _SIDE), square(image) if self._dino else None)

    def batches(self, images: Iterable[_Resized]) -> Iterator[Features]:
        remaining = iter(images)
        while batch := list(islice(remaining, _IMAGES_PER_CALL)):
            with self._compute.in_force(), memory_reported("running the model"):
                features = self._features(batch)
            yield features

    @torch.no_grad()
    def _features(self, batch: Sequence[_Resized]) -> Features:
        small = torch.from_numpy(np.stack(np.broadcast_arrays(*(image.small for image in batch)))) / 255
        found: dict[FeatureSet, Tensor] = {FeatureSet(PIXELS, ""): small.expand(-1, -1, -1, 3) - 0.5}
        for name, blocks in self._encoders.items():
            found |= {
                FeatureSet(name, layer): own for layer, own in blocks(small.permute(0, 3, 1, 2)).items()
            }
        if self._dino:
            token, maps = self._dino.layers(
                [own.large for own in batch if own.large is not None], _DINO_LAYERS
            )
            found[FeatureSet(DINO, "class token")] = token
            for layer, patches in zip(_DINO_LAYERS, maps, strict=True):
                found[FeatureSet(DINO, f"layer {layer}")] = F.adaptive_avg_pool2d(patches, _DINO_GRID)
        return {key: F.normalize(values.flatten(1), dim=1) for key, values in found.items()}
