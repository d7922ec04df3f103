"""Read images and labels as Python programs give them to the estimator: as lists, arrays, tables or paths."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fsl_tui.classify import examples
from fsl_tui.classify.examples import Grouping, LabelledImage, LabelledImages, UnlabelledImages
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.datasets.items import Item, as_text
from fsl_tui.core.datasets.readers.options import ReadOptions
from fsl_tui.core.datasets.sort_record import unsorted_images
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.imagefile import as_image
from fsl_tui.core.images.scale import PixelScale, ScaleOptions
from fsl_tui.core.images.scale_warnings import ScaleWarnings

_BYTES = bytes | bytearray | memoryview


def warn(note: str) -> None:
    """Raise a command's note as a warning. The note that only names the layout isn't worth one."""
    if not note.startswith(examples.LAYOUT_NOTE):
        warnings.warn(note, stacklevel=2)


def is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def image_sources(X: Any) -> Iterable[Any]:
    """Return each image in a form that `as_image` takes. A folder means its images, sorted by path."""
    if is_path(X):
        return unsorted_images(Path(X), warn) if Path(X).is_dir() else [X]
    if isinstance(X, pd.DataFrame):
        X = _image_column(X)
    is_one_colour_image = isinstance(X, np.ndarray) and X.ndim == 3 and X.shape[2] in (1, 3, 4)
    if is_one_colour_image or isinstance(X, _BYTES) or not isinstance(X, Iterable):
        raise InputError("Give a list or an array of images. One image goes in a list of its own.")
    return map(_read_if_open_file, X)


def source_name(source: Any, number: int) -> str:
    return as_text(str(source)) if is_path(source) else f"image {number}"


def decode(sources: Iterable[Any], scale: PixelScale, notify: Notify) -> Iterator[Image.Image]:
    """Yield the images. An unreadable one raises an error, so that answers stay in step with the images."""
    doubts = ScaleWarnings()
    for number, source in enumerate(sources):
        yield doubts.watch(source_name(source, number), as_image(source, scale))
    for note in doubts.notes():
        notify(note)


def labelled_images(
    X: Any, y: Any, groups: Any, grouping: Grouping, pixels: PixelScale | ScaleOptions, notify: Notify
) -> LabelledImages:
    """Pair the images with their labels and groups."""
    sources = list(image_sources(X))
    labels = _checked_labels(_one_per_image(y, len(sources), "y needs that many labels"))
    if blank := sum(isinstance(label, str) and not label.strip() for label in labels):
        notify(
            f"The label is blank for {blank:,} of the images, and that counts as a class. "
            "If they have no label, leave them out."
        )
    if grouping.column is not None or (grouping.pattern is not None and not all(map(is_path, sources))):
        raise InputError(
            "group_column goes with a labelled folder, and group_pattern with paths. Give groups."
        )
    names = [source_name(source, number) for number, source in enumerate(sources)]
    if groups is None:
        by_name = grouping.groups([Item(name, None, name) for name in names], notify)
        groups = [by_name.get(name) for name in names]
    groups = [
        None if pd.isna(group) else str(group).strip() or None
        for group in _one_per_image(groups, len(sources), "groups needs that many")
    ]
    scale = examples.choose_scale(sources, pixels, notify)
    return LabelledImages(
        map(LabelledImage, names, labels, decode(sources, scale, notify), groups), labels, scale
    )


def open_unlabelled(
    X: Any, scale: PixelScale, notify: Notify
) -> AbstractContextManager[UnlabelledImages | None]:
    if X is None or is_path(X):
        return examples.open_unlabelled(X and Path(X), notify, scale)
    sources = examples.limit_unlabelled(list(image_sources(X)), notify)
    return nullcontext(UnlabelledImages(decode(sources, scale, notify), len(sources)))


def open_items(X: Any, hints: ReadOptions, notify: Notify) -> AbstractContextManager[list[Item]]:
    if is_path(X):
        return examples.open_items(Path(X), hints, notify)
    sources = (str(source) if is_path(source) else source for source in image_sources(X))
    return nullcontext([Item(source_name(source, n), None, source) for n, source in enumerate(sources)])


def _image_column(table: pd.DataFrame) -> list[Any]:
    named = [name for name in table.columns if str(name).lower() in ("path", "image", "file", "filename")]
    if len(columns := named or list(table.columns)) != 1:
        raise InputError(
            f"X is a table of {len(table.columns):,} columns. Give the one that has the images or their "
            "paths, as in table['path']. Rows of pixels need reshaping to height x width."
        )
    return list(table[columns[0]])


def _read_if_open_file(source: Any) -> Any:
    if isinstance(source, io.IOBase) and not isinstance(source, io.TextIOBase):
        source = source.read()
    return bytes(source) if isinstance(source, _BYTES) else source


def _checked_labels(labels: list[Any]) -> list[Label]:
    if all(type(label) in (int, float) for label in labels):
        labels = np.asarray(labels).tolist()  # a mix of both becomes floats
    if len(types := set(map(type, labels))) > 1 or types - {str, int, float, bool} or pd.isna(labels).any():
        raise InputError("The labels must be all text or all numbers, with none missing.")
    return labels


def _one_per_image(values: Any, images: int, need: str) -> list[Any]:
    """Return the values as a list of Python's own types, or refuse them if their shape is wrong."""
    # They stay objects, since numpy would turn a NaN among texts into "nan".
    array = np.asarray(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    if array.shape != (images,):
        raise InputError(f"There are {images:,} images, so {need}, in one dimension.")
    return [value.item() if hasattr(value, "item") else value for value in array]
