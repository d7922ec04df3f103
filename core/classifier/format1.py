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

from fsl_tui.core.classifier.estimate import Accuracy
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.classifier.features import DINO, PIXELS, Features, FeatureSet, unit_vectors
from fsl_tui.core.classifier.members import encoder_features, load_encoder
from fsl_tui.core.device_errors import memory_reported
from fsl_tui.core.devices import Compute
from fsl_tui.core.images.pixels import resized
from fsl_tui.core.networks.base import Weights
from fsl_tui.core.networks.dinov2 import Dinov2, stretch

_SIDE, _DINO_LAYERS, _DINO_GRID, _IMAGES_PER_CALL = 40, (6, 9, 12), 4, 16


class Header(BaseModel):
    """A file's header. The checksum covers a dump of exactly these fields, in this order."""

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
    small: NDArray[np.uint8]  # for the pixels and the encoders
    large: NDArray[np.uint8] | None  # for DINOv2


class Members:
    """Pixels, encoders and DINOv2. `file` is what they were read from, for saving them again."""

    def __init__(
        self, header: Header, groups: Mapping[str, Weights], device: torch.device, file: tuple[str, Weights]
    ) -> None:
        self.file, self._compute = file, Compute(device, torch.float32)
        self._encoders = {}
        for number, name in enumerate(header.encoders):
            weights = {
                key.removeprefix("encoder."): values for key, values in groups[f"encoder{number}"].items()
            }
            self._encoders[name] = load_encoder(weights)
        self._dino = Dinov2(groups["dino"], self._compute) if "dino" in groups else None

    def prepare(self, image: Image.Image) -> _Resized:
        return _Resized(resized(image, _SIDE), stretch(image, self._dino.image_size) if self._dino else None)

    def batches(self, images: Iterable[_Resized]) -> Iterator[Features]:
        remaining = iter(images)
        while batch := list(islice(remaining, _IMAGES_PER_CALL)):
            with self._compute.in_force(), memory_reported("running the model"):
                features = self._features(batch)
            yield features

    @torch.no_grad()
    def _features(self, batch: Sequence[_Resized]) -> Features:
        small = torch.from_numpy(np.stack(np.broadcast_arrays(*(image.small for image in batch)))) / 255
        features = {FeatureSet(PIXELS, ""): small.expand(-1, -1, -1, 3) - 0.5}
        for name, encoder in self._encoders.items():
            blocks = encoder_features(encoder, small)
            features |= {FeatureSet(name, layer): values for layer, values in blocks.items()}
        if self._dino:
            large = (
                torch.from_numpy(np.array([image.large for image in batch])).to(self._compute.device) / 255
            )
            token, layers = self._dino.embed_layers(large, _DINO_LAYERS)
            features[FeatureSet(DINO, "class token")] = token.cpu()
            for number, maps in layers.items():
                normalised = self._dino.norm(maps).movedim(-1, 1).cpu()
                features[FeatureSet(DINO, f"layer {number}")] = F.adaptive_avg_pool2d(normalised, _DINO_GRID)
        return {key: unit_vectors(values) for key, values in features.items()}
