"""The sketches and thumbnails of many images. Those of files are kept, and found again without decoding."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import MAX_IMAGES
from fsl_tui.core.classifier import sketches
from fsl_tui.core.classifier.copies import THUMBNAIL, thumbnail
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.members import Ensemble, Square, checksum
from fsl_tui.core.classifier.picking import Seen
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.doubts import Doubts
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.scale import Scale

MAX_POOL = 100_000
_BETWEEN_REPORTS = 200


class Sketchbook:
    """It can be read from other threads while it fills."""

    def __init__(
        self, items: Sequence[Item], ensemble: Ensemble, scale: Scale, embeddings: Embeddings
    ) -> None:
        check_pool(len(items))
        self._items, self._ensemble, self._scale, self._embeddings = items, ensemble, scale, embeddings
        keys = [member.key for member in ensemble.members]
        self._key = checksum(f"sketch {sketches.LENGTH} {keys} {scale.model_dump_json()}", {})
        blank = sketches.sketched(
            next(embeddings.batches(ensemble, [ensemble.prepare(Image.new("L", (1, 1)))]))
        )
        lengths = [values.shape[1] for values in blank.values()]
        self._values = torch.zeros(len(items), sum(lengths), dtype=torch.half)
        self.seen = Seen(
            dict(zip(blank, self._values.split(lengths, dim=1), strict=True)),
            torch.zeros(len(items), THUMBNAIL, THUMBNAIL, dtype=torch.uint8),
        )
        self.ready = torch.zeros(len(items), dtype=torch.bool)
        self.unreadable: dict[int, str] = {}  # the cause, by the item's number
        self.doubts = Doubts()

    def fill(self) -> Iterator[int]:
        """How many are done, now and then. The order is mixed, so that the first ones are a fair sample."""
        missing = []
        for number in range(len(self._items)):
            if (name := self.name(number)) and (found := self._embeddings.stored(self._key, name)):
                self._hold(number, found["sketch"], found["thumbnail"])
            else:
                missing.append(number)
            if number % _BETWEEN_REPORTS == 0:
                yield number + 1 - len(missing)
        done = len(self._items) - len(missing)
        yield done
        if not any(item.box for item in self._items):  # boxes stay with their page, which is decoded once
            missing = [
                missing[n] for n in torch.randperm(len(missing), generator=torch.Generator().manual_seed(0))
            ]
        waiting: deque[tuple[int, str | None, Tensor]] = deque()

        def squares() -> Iterator[Square]:
            names = [self.name(number) for number in missing]  # before a file can change
            images = load_each((self._items[number] for number in missing), self._scale)
            for number, name, image in zip(missing, names, images, strict=True):
                if isinstance(image, UnreadableImage):
                    self.unreadable[number] = image.cause
                else:
                    waiting.append(
                        (number, name, thumbnail(self.doubts.watch(self._items[number].name, image)))
                    )
                    yield self._ensemble.prepare(image)

        # Whole features are five times as large, and are kept only for as many images as `fit` can use.
        for batch in self._embeddings.batches(self._ensemble, squares(), keep=len(self._items) <= MAX_IMAGES):
            for sketch in self._joined(batch):
                self.keep(*waiting.popleft(), sketch)
                done += 1
            yield done + len(self.unreadable)

    def keep(self, number: int, name: str | None, small: Tensor, sketch: Tensor) -> None:
        self._hold(number, sketch, small)
        if name:
            self._embeddings.store(self._key, name, {"sketch": sketch, "thumbnail": small})

    def _hold(self, number: int, sketch: Tensor, small: Tensor) -> None:
        self._values[number], self.seen.thumbnails[number] = sketch, small
        self.ready[number] = True

    def _joined(self, batch: Features) -> Tensor:
        own = sketches.sketched(batch)
        return torch.cat([own[key] for key in self.seen.features], dim=1)

    def name(self, number: int) -> str | None:
        """Under which a sketch is kept. It changes with the file."""
        item = self._items[number]
        if isinstance(item.content, str):
            with suppress(OSError):
                found = os.stat(item.content)  # noqa: PTH116 (a Path costs more than the call)
                place = os.path.abspath(item.content)  # noqa: PTH100
                return f"{place!a} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {item.box}"
        return None


def check_pool(images: int) -> None:
    if images > MAX_POOL:
        raise InputError(f"There are {images:,} images, and the limit is {MAX_POOL:,}. Give a part of them.")
