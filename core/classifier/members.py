"""The members of the classifier's ensemble. Each turns a batch of pixels into several sets of features.

A member is its specification and its tensors, which is what a model file holds of it. From those, `Member`
makes a function of tensors alone, so that all members and the head can be traced into one graph.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, Field
from torch import Tensor

from fsl_tui.core.classifier.classical import classical_features
from fsl_tui.core.classifier.features import Features, FeatureSet
from fsl_tui.core.classifier.networks import Encoder, Library, Patches
from fsl_tui.core.classifier.pooling import rescaled
from fsl_tui.core.engine.devices import Compute
from fsl_tui.core.engine.memory import memory_reported
from fsl_tui.core.errors import JobError
from fsl_tui.core.networks import dinov2, siglip2
from fsl_tui.core.networks.transformer import Weights
from fsl_tui.core.parts.snapshots import Snapshot
from fsl_tui.core.specs.published import Colours, PublishedNetwork

LEAST_SIZE, MOST_SIZE = 28, 1024
_IMAGES_PER_CALL = {"cpu": 8, "cuda": 32, "mps": 16}  # a CPU is fastest on what fits its cache

Square = NDArray[np.uint8]  # (side, side, 3)


class Kind(StrEnum):
    CLASSICAL = "classical"
    PIXELS = "pixels"
    CONV4 = "conv4"
    DINOV2 = "dinov2"
    SIGLIP2 = "siglip2"
    LIBRARY = "library"  # its tensors are the bytes of its files, and its own library runs it


class MemberSpec(BaseModel, frozen=True):
    name: str
    kind: Kind
    size: int = Field(ge=1, le=4 * MOST_SIZE)  # the side at which it sees an image
    network: PublishedNetwork | None = None  # where the weights came from
    colours: Colours | None = None  # its image processor's, when it was fitted


@dataclass(frozen=True)
class Member:
    spec: MemberSpec
    tensors: Weights
    compute: Compute
    code: Snapshot | None = None  # of a user's own backbone, which a model file never holds

    @cached_property
    def key(self) -> str:
        """Members with the same key give the same features."""
        return checksum(
            f"{self.spec.kind} {self.spec.size} {self._code} {self.compute.precision}", self.tensors
        )

    def __call__(self, pixels: Tensor) -> Features:
        """pixels: (images, 3, side, side), from 0 to 1."""
        layers = self._forward(rescaled(pixels, self.spec.size))
        return {FeatureSet(self.spec.name, name): values.flatten(1) for name, values in layers.items()}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_forward"}

    @property
    def _code(self) -> str:
        spec = self.spec
        digest = spec.network.digest if spec.network and spec.kind is Kind.LIBRARY else ""
        return digest + (spec.colours.to_json() if spec.colours else "")

    @cached_property
    def _forward(self) -> Callable[[Tensor], dict[str, Tensor]]:
        match self.spec.kind:
            case Kind.CLASSICAL:
                return classical_features
            case Kind.PIXELS:
                return lambda pixels: {"": pixels - 0.5}
            case Kind.CONV4:
                return Encoder(self.tensors, self.compute.device)
            case Kind.DINOV2:
                return Patches(dinov2.Tower(self.tensors, self.compute), (6, 8, 12))
            case Kind.SIGLIP2:
                return Patches(siglip2.ImageTower(self.tensors, self.compute), (6, 8, 10))
            case Kind.LIBRARY:
                network, size, colours = self.spec.network, self.spec.size, self.spec.colours
                assert network
                return Library(network, self.tensors, self.compute, size, self.code, lambda _: colours)


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Member]

    @property
    def compute(self) -> Compute:
        return self.members[0].compute

    def prepare(self, image: Image.Image) -> Square:
        """The whole image, stretched to the one square that every member starts from."""
        side = max(member.spec.size for member in self.members)
        return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC).convert("RGB"))

    def in_batches(self, squares: Iterable[Square]) -> Iterator[list[Square]]:
        remaining = iter(squares)
        while batch := list(islice(remaining, _IMAGES_PER_CALL[self.compute.device.type])):
            yield batch

    def batches(self, squares: Iterable[Square]) -> Iterator[Features]:
        for batch in self.in_batches(squares):
            yield {key: v for member in self.members for key, v in embedded(member, batch).items()}


@torch.no_grad()
def embedded(member: Member, squares: Sequence[Square]) -> Features:
    """As float16, on the CPU."""
    with member.compute.in_force(), memory_reported(f"running {member.spec.name}"):
        pixels = torch.from_numpy(np.stack(squares)).to(member.compute.device).permute(0, 3, 1, 2) / 255
        features = {key: values.half().cpu() for key, values in sorted(member(pixels).items())}
    if not all(values.isfinite().all() for values in features.values()):
        raise JobError(f"{member.spec.name} gave features that aren't finite numbers.")
    return features


def checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
