"""A dataset's images as a published backbone takes them. They are read as they are needed, a few at a time.

Where the backbone has a frozen part, they are its activations. The workspace's cache keeps those for every
source, seed and episode. A job that finds none there computes the same values.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.datasets.larger import pictures_of
from fsl_tui.core.devices import Compute, Images
from fsl_tui.core.feedback import Monitor
from fsl_tui.core.networks.feature_cache import LIMIT_BYTES, FeatureCache, cache_name
from fsl_tui.core.networks.features import IMAGES_PER_CALL
from fsl_tui.core.networks.tunable import TunableBackbone
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.base import ALGORITHM_VERSION

_IMAGES_PER_CALL = {"cpu": 20, "cuda": 100, "mps": 50}  # each divides the 100 images of a usual episode
_MOST_WRITTEN = LIMIT_BYTES // 3  # by one job, since the cache never drops what a running job has used
_IMAGES_PER_ENTRY, _MOST_SHARED_BYTES = 100, 2**14  # of finished features. The bytes are those of one image


@dataclass
class _Entries:
    """Tensors in the cache. They are stored as bytes, since numpy has no bfloat16."""

    cache: FeatureCache
    written: int = 0

    def read(self, key: str, name: str, dtype: torch.dtype) -> Tensor | None:
        entry = self.cache.read(key, cache_name(name))
        return torch.from_numpy(entry["values"]).view(dtype) if entry else None

    def write(self, key: str, name: str, values: Tensor) -> None:
        self.written += values.nbytes
        if self.written <= _MOST_WRITTEN:
            self.cache.write(key, cache_name(name), {"values": values.cpu().view(torch.uint8).numpy()})


@dataclass(frozen=True)
class PreparedImages(Images):
    data: ImageSet
    picture: Callable[[int], Image.Image]
    backbone: TunableBackbone
    compute: Compute
    identity: str  # of the network's published weights, and of the pictures
    entries: _Entries
    as_activations: bool = True

    @classmethod
    def open(
        cls,
        folder: Path,
        larger: str | None,
        backbone: TunableBackbone,
        digest: str,
        compute: Compute,
        cache: FeatureCache,
    ) -> "PreparedImages":
        """Open a dataset's folder. `larger` is the hash of its second view, and `digest` the network's."""
        data = ImageSet.open(folder)
        how = backbone.image_size, backbone.frozen_blocks, compute.device.type, compute.precision
        identity = f"{ALGORITHM_VERSION} {digest} {how} {data.info.content} {larger}"
        cache.trim()
        return cls(data, pictures_of(data, folder, larger), backbone, compute, identity, _Entries(cache))

    @property
    def per_call(self) -> int:
        return _IMAGES_PER_CALL[self.compute.device.type]

    def as_pixels(self) -> "PreparedImages":
        return replace(self, as_activations=False)

    def rows(self, numbers: Tensor) -> Tensor:
        wanted = numbers.tolist()
        if not (self.as_activations and (size := self.backbone.activation_size)):
            return self._pixels(wanted)
        key, dtype = cache_name(self.identity), self.compute.dtype
        rows = torch.empty(len(wanted), 1, 1, size, dtype=dtype)
        missing: dict[int, list[int]] = {}  # the places of each image that the cache lacks
        for place, number in enumerate(wanted):
            if number not in missing and (cached := self.entries.read(key, str(number), dtype)) is not None:
                rows[place] = cached
            else:
                missing.setdefault(number, []).append(place)
        waiting, step = list(missing), IMAGES_PER_CALL[self.compute.device.type]
        for batch in (waiting[start : start + step] for start in range(0, len(waiting), step)):
            # Every batch has the same size, since the size chooses the kernel, and with it the rounding.
            pixels = self._pixels(batch)[np.minimum(np.arange(step), len(batch) - 1)]
            computed = self.backbone.activations(pixels.to(dtype).div_(255)).cpu()
            for number, values in zip(batch, computed, strict=False):
                rows[missing[number]] = values
                self.entries.write(key, str(number), values)
        return rows.to(self.compute.device)

    @contextmanager
    def embedded(
        self, embed: Callable[[Indices], Tensor], numbers: Indices, identity: str, monitor: Monitor
    ) -> Iterator[Callable[[Indices], Tensor]]:
        """Embed these sorted images, and yield a function from some of their numbers to their features.

        The features wait in a temporary file. Unless they are large, the cache keeps them too, under
        `identity`. So the job of another head, or a job that was interrupted, embeds nothing again.
        """
        key, shape = cache_name(f"{self.identity} {identity}"), torch.Size()
        starts = np.arange(0, len(numbers), _IMAGES_PER_ENTRY)

        def features(wanted: Indices) -> Tensor:
            rows = np.empty((len(wanted), *shape), np.float32)
            for row, place in zip(rows, np.searchsorted(numbers, wanted), strict=True):
                file.seek(place * row.nbytes)
                file.readinto(row.data)
            return torch.from_numpy(rows)

        with self.entries.cache.temporary_file() as file:
            # In any order, so that two workers on one target seldom run the frozen part on the same image.
            for done, start in enumerate(np.random.default_rng().permutation(starts), 1):
                piece = numbers[start : start + _IMAGES_PER_ENTRY]
                if (values := self.entries.read(key, name := str(piece.tolist()), torch.float32)) is None:
                    with torch.no_grad():
                        values = embed(piece).float().cpu().contiguous()
                    if values[0].nbytes <= _MOST_SHARED_BYTES:
                        self.entries.write(key, name, values)
                shape = values.shape[1:]
                file.seek(start * values[0].nbytes)
                file.write(values.numpy().data)
                monitor.advance(done, len(starts) + 1)
            yield features

    def _pixels(self, numbers: list[int]) -> Tensor:
        side = self.backbone.image_size
        pixels = torch.empty(len(numbers), side, side, 3, dtype=torch.uint8)
        for place, number in enumerate(numbers):
            pixels[place] = (255 * self.backbone.prepare([self.picture(number)])[0]).round()
        return pixels.to(self.compute.device)
