"""A dataset's images one at a time, as our networks see them or in the larger view, and their file names."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from fsl_tui.core.datasets import larger
from fsl_tui.core.datasets.dataset import Dataset, ImageSet
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.pixels import from_array, resized
from fsl_tui.storage.workspace import Files


@dataclass(frozen=True)
class Pictures:
    """It holds no open file, so a DataLoader's workers can take it."""

    folder: Path
    size: int
    larger: str | None = None  # the second view's hash

    @classmethod
    def of(cls, files: Files, dataset: Dataset, size: int, want_larger: bool) -> "Pictures":
        """With `want_larger`, those that a published network gets, which may be the stored ones."""
        folder, stored = files.dataset(dataset.info.content), dataset.info.image_size
        if not want_larger:
            if reason := dataset.why_not_at_size(size):
                raise InputError(f"{reason} --larger gives the images at up to 256 pixels.")
            return cls(folder, size)
        if dataset.original_size <= stored:
            return cls(folder, stored)
        if view := larger.view_hash(folder):
            return cls(folder, stored, view)
        raise InputError(
            f"This workspace has {dataset.name} only at {stored} pixels. For larger images, repeat its "
            "`fsl-tui data add` command, or `data get` with --replace. Its results stay."
        )

    def __call__(self, number: int) -> Image.Image:
        """In mode L if the whole dataset is grey, and else in RGB."""
        data, from_view, _ = _opened(self.folder, self.larger, os.getpid())
        image = from_array(data.images[number])
        if from_view:
            return from_view(number).convert(image.mode)
        if self.size == data.info.image_size:
            return image
        return from_array(resized(image, self.size)).convert(image.mode)


@lru_cache(maxsize=4)
def _opened(
    folder: Path, view: str | None, process: int
) -> tuple[ImageSet, Callable[[int], Image.Image] | None, ExitStack]:
    """Once a process, since forked workers would share their place in the archive."""
    stack = ExitStack()
    return open_images(folder), stack.enter_context(larger.open_view(folder, view)) if view else None, stack


def open_images(folder: Path) -> ImageSet:
    try:
        return ImageSet.open(folder)
    except (OSError, ValueError, EOFError):
        raise InputError(f"The images in {folder} can't be read. `fsl-tui doctor` says what to do.") from None


def file_name(data: ImageSet, number: int) -> str:
    """It tells nothing of the class, since a dataset's images are in the order of their pixels' hashes.

    A piece of that hash keeps another dataset's image from being taken for this one.
    """
    return f"{number:06}-{data.fingerprints[number] & np.uint64(0xFFFFFF):06x}.png"
