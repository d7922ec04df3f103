"""Embed a whole folder, so that its images can be compared and chosen among.

Each image gets a sketch (its features, cut to a quarter) and a thumbnail. Those of files are cached by the
file's path, size and times, so a later command finds them without decoding the image.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.examples import MAX_IMAGES
from fsl_tui.core.classifier.active_learning import SKETCH_LENGTH, Sketches, sketch_features
from fsl_tui.core.classifier.examples import THUMBNAIL, thumbnail
from fsl_tui.core.classifier.members import Ensemble, Square, checksum
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.images.scale_warnings import ScaleWarnings
from fsl_tui.core.networks.feature_cache import FeatureCache, cache_name

MAX_POOL = 100_000
_LOOKUPS_PER_REPORT = 200


def check_pool(images: int) -> None:
    """Refuse more images than an index can hold."""
    if images > MAX_POOL:
        raise InputError(f"There are {images:,} images, and the limit is {MAX_POOL:,}. Give a part of them.")


class SketchIndex:
    """Images are known by their number among `items`. Other threads may read the index while it fills."""

    def __init__(
        self, items: Sequence[Item], ensemble: Ensemble, scale: PixelScale, cache: FeatureCache
    ) -> None:
        check_pool(len(items))
        self._items, self._ensemble, self._scale, self._cache = items, ensemble, scale, cache
        member_keys = [member.key for member in ensemble.members]
        self._cache_key = checksum(f"sketch {SKETCH_LENGTH} {member_keys} {scale.model_dump_json()}", {})
        blank = sketch_features(next(ensemble.batches([ensemble.prepare(Image.new("L", (1, 1)))], cache)))
        lengths = [values.shape[1] for values in blank.values()]
        self._values = torch.zeros(len(items), sum(lengths), dtype=torch.half)
        self.sketches = Sketches(
            dict(zip(blank, self._values.split(lengths, dim=1), strict=True)),  # views of the rows
            torch.zeros(len(items), THUMBNAIL, THUMBNAIL, dtype=torch.uint8),
        )
        self.ready = torch.zeros(len(items), dtype=torch.bool)
        self.unreadable: dict[int, str] = {}  # the cause, by the image's number
        self.doubts = ScaleWarnings()

    def fill(self) -> Iterator[int]:
        """Look up or embed every image. Now and then, yield how many are done."""
        missing = []
        for number in range(len(self._items)):
            name = self.entry_name(number)
            if name and (cached := self._cache.read(self._cache_key, name)):
                self._hold(number, torch.from_numpy(cached["sketch"]), torch.from_numpy(cached["thumbnail"]))
            else:
                missing.append(number)
            if number % _LOOKUPS_PER_REPORT == 0:
                yield number + 1 - len(missing)
        n_cached = len(self._items) - len(missing)
        yield n_cached
        # Shuffled, the first images are a fair sample. But boxes stay with their page, which is decoded once.
        if not any(item.box for item in self._items):
            order = torch.randperm(len(missing), generator=torch.Generator().manual_seed(0))
            missing = [missing[place] for place in order]
        for n_embedded in self._embed(missing):
            yield n_cached + n_embedded + len(self.unreadable)

    def add(self, number: int, name: str | None, sketch: Tensor, small: Tensor) -> None:
        """Hold an image's sketch and thumbnail, and cache them under `name`, if it has one."""
        self._hold(number, sketch, small)
        if name:
            self._cache.write(self._cache_key, name, {"sketch": sketch.numpy(), "thumbnail": small.numpy()})

    def entry_name(self, number: int) -> str | None:
        """Return an image's name in the cache, which changes with its file. None if it is no file."""
        item = self._items[number]
        if isinstance(item.content, str):
            with suppress(OSError):
                stat = os.stat(item.content)  # noqa: PTH116 (a Path costs more than the call)
                path = os.path.abspath(item.content)  # noqa: PTH100
                return cache_name(f"{path!a} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {item.box}")
        return None

    def _embed(self, numbers: Sequence[int]) -> Iterator[int]:
        """Embed these images, and yield how many are embedded after each batch."""
        waiting: deque[tuple[int, str | None, Tensor]] = deque()  # decoded, and not yet embedded

        def squares() -> Iterator[Square]:
            names = [self.entry_name(number) for number in numbers]  # first, since a file may change
            images = load_each((self._items[number] for number in numbers), self._scale)
            for number, name, image in zip(numbers, names, images, strict=True):
                if isinstance(image, UnreadableImage):
                    self.unreadable[number] = image.cause
                else:
                    self.doubts.watch(self._items[number].name, image)
                    waiting.append((number, name, thumbnail(image)))
                    yield self._ensemble.prepare(image)

        # Whole features are five times as large, so they are cached only for as many images as `fit` can use.
        keep, done = len(self._items) <= MAX_IMAGES, 0
        for batch in self._ensemble.batches(squares(), self._cache, keep):
            sketched = sketch_features(batch)
            for sketch in torch.cat([sketched[key] for key in self.sketches.features], dim=1):
                number, name, small = waiting.popleft()
                self.add(number, name, sketch, small)
                done += 1
            yield done

    def _hold(self, number: int, sketch: Tensor, small: Tensor) -> None:
        self._values[number], self.sketches.thumbnails[number] = sketch, small
        self.ready[number] = True
