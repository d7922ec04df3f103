"""Compute the features of many images, a few at a time, and keep them in the workspace's cache.

A study embeds only the images of test classes, and those of validation classes under the standard protocol.
Each is embedded once for all heads, ways, shots and seeds, in later studies too.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fsl_tui.core.devices import Compute
from fsl_tui.core.errors import JobError
from fsl_tui.core.extras import DINO_VARIABLE
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.images.pixels import from_array
from fsl_tui.core.networks import dinov2
from fsl_tui.core.networks.base import TRIAL_IMAGES, Backbone
from fsl_tui.core.networks.feature_cache import LIMIT_BYTES, FeatureCache, cache_name
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.base import ALGORITHM_VERSION

OUTPUT = "output"  # the name of the features that a network ends in
# A CPU is fastest on what fits its cache, and a GPU on what keeps it busy.
IMAGES_PER_CALL = {"cpu": 8, "cuda": 32, "mps": 16}
_MOST_CACHED_BYTES = LIMIT_BYTES // 10  # of one job, so that it doesn't push everything else out

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class Extractor(Protocol[T_contra]):
    """Turns images into named sets of features. A head takes one set, and the classifier takes many."""

    @property
    def key(self) -> str:
        """A hash. Extractors with the same key give the same features."""

    def extract(self, images: Sequence[T_contra], /) -> dict[str, Tensor]:
        """Return each set as (images, ...) on the CPU, in the order of their names."""


def in_batches(images: Iterable[T], device: torch.device) -> Iterator[list[T]]:
    """Yield as many images at a time as the device embeds fastest."""
    remaining = iter(images)
    while batch := list(islice(remaining, IMAGES_PER_CALL[device.type])):
        yield batch


def cached_features(
    extractor: Extractor[T], images: Sequence[T], names: Sequence[str], cache: FeatureCache, keep: bool = True
) -> dict[str, Tensor]:
    """Return the features of a batch, and compute only those that the cache lacks.

    `names` has each image's `cache_name`. Without `keep`, nothing is added to the cache.
    """
    entries = [cache.read(extractor.key, name) or {} for name in names]
    if missing := [number for number, entry in enumerate(entries) if not entry]:
        computed = extractor.extract([images[number] for number in missing])
        for row, number in enumerate(missing):
            entries[number] = {layer: values[row].numpy() for layer, values in computed.items()}
            if keep:
                cache.write(extractor.key, names[number], entries[number])
    return {
        layer: torch.from_numpy(np.stack([entry[layer] for entry in entries])) for layer in sorted(entries[0])
    }


@dataclass(frozen=True)
class OutputExtractor:
    """Gives a network's own features of pictures. `identity` must change with its weights and its code."""

    network: Backbone
    identity: str
    compute: Compute

    @property
    def key(self) -> str:
        how = self.network.image_size, self.compute.device.type, self.compute.precision
        return cache_name(f"{ALGORITHM_VERSION} {self.identity} {how}")

    @torch.no_grad()
    def extract(self, pictures: Sequence[Image.Image]) -> dict[str, Tensor]:
        features = self.network.embed_pictures(pictures, self.compute.device).cpu()
        if not features.isfinite().all():
            raise JobError("The network gave features that aren't finite numbers, so there is no result.")
        return {OUTPUT: features}


def require_sound(
    network: Backbone, picture: Callable[[int], Image.Image], numbers: Indices, device: torch.device
) -> None:
    """Raise JobError unless an image alone decides the network's features, on a few of these pictures."""
    spread = numbers[np.linspace(0, len(numbers) - 1, TRIAL_IMAGES, dtype=int)]
    if fault := network.why_unsound(device, [picture(number) for number in spread]):
        raise JobError(f"The network {fault}.")


def embed_all(
    extractor: OutputExtractor,
    picture: Callable[[int], Image.Image],
    numbers: Indices,
    monitor: Monitor,
    cache: FeatureCache | None = None,
) -> Tensor:
    """Return the features of the pictures with these numbers. A job that was interrupted resumes.

    The result is (len(numbers), height, width, channels).
    """
    values, done = torch.empty(0), 0

    def append(features: Tensor) -> None:
        nonlocal values, done
        if not done:
            values = features.new_empty(len(numbers), *features.shape[1:])
        values[done : done + len(features)] = features
        done += len(features)

    if saved := monitor.resume():
        append(saved.pop("values"))
    for pictures in in_batches(map(picture, numbers[done:]), extractor.compute.device):
        if cache and values.nbytes <= _MOST_CACHED_BYTES:
            append(cached_features(extractor, pictures, list(map(_picture_name, pictures)), cache)[OUTPUT])
        else:
            append(extractor.extract(pictures)[OUTPUT])
        monitor.advance(done, len(numbers))
        monitor.offer(lambda: {"values": values[:done].clone()})  # saving a slice would write all of `values`
    if cache:
        cache.trim()
    return values


def dino_features(
    images: NDArray[np.uint8], numbers: Indices, compute: Compute, cache: FeatureCache | None = None
) -> NDArray[np.float32]:
    """Return DINOv2's features of images[numbers] for descriptors and clusters: (len(numbers), 384)."""
    network = dinov2.StretchedDinov2(dinov2.load_weights(), compute)
    extractor = OutputExtractor(network, f"DINOv2 {os.environ.get(DINO_VARIABLE)}", compute)
    features = embed_all(extractor, lambda number: from_array(images[number]), numbers, Monitor(), cache)
    return features.flatten(1).numpy()


def _picture_name(picture: Image.Image) -> str:
    return cache_name(f"{picture.mode} {picture.size} ".encode() + picture.tobytes())
