"""Images and labels as Python programs give them."""

import io
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from PIL import Image

from fsl_tui.classify import examples
from fsl_tui.core.classifier.examples import Label
from fsl_tui.core.datasets.items import Item, as_text
from fsl_tui.core.datasets.readers import Hints
from fsl_tui.core.datasets.sort_record import unsorted_images
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.doubts import Doubts
from fsl_tui.core.images.imagefile import as_image
from fsl_tui.core.images.scale import PixelWishes, Scale

_Word = TypeVar("_Word", bound=StrEnum)
_BYTES = bytes | bytearray | memoryview


def warn(note: str) -> None:
    if not note.startswith(examples.LAYOUT):
        warnings.warn(note, stacklevel=2)


def one_of(kind: type[_Word], name: str, given: str) -> _Word:
    if given not in list(kind):
        raise InputError(f"{name} must be one of {', '.join(kind)}, not {given!r}.")
    return kind(given)


def is_path(given: Any) -> bool:
    return isinstance(given, str | PathLike)


def sources(given: Any) -> Iterable[Any]:
    """Each as `as_image` takes it. A folder means its images, in the order of their paths."""
    if is_path(given):
        return unsorted_images(Path(given), warn) if Path(given).is_dir() else [given]
    if isinstance(given, pd.DataFrame):
        given = _column(given)
    one_in_colour = isinstance(given, np.ndarray) and given.ndim == 3 and given.shape[2] in (1, 3, 4)
    if one_in_colour or isinstance(given, _BYTES) or not isinstance(given, Iterable):
        raise InputError("Give a list or an array of images. One image goes in a list of its own.")
    return map(_opened, given)


def images(given: Iterable[Any], scale: Scale, notify: Notify) -> Iterable[Image.Image]:
    """Of `sources`. One that can't be read raises, so that answers stay in step with the images."""
    doubts = Doubts()
    for number, source in enumerate(given):
        yield doubts.watch(name_of(source, number), as_image(source, scale))
    for note in doubts.notes():
        notify(note)


def name_of(source: Any, number: int) -> str:
    return as_text(str(source)) if is_path(source) else f"image {number}"


def labelled(
    X: Any,
    y: Any,
    groups: Any,
    hints: Hints,
    grouping: examples.Grouping,
    pixels: Scale | PixelWishes,
    notify: Notify,
    apart: Sequence[Any] = (),
    testing: bool = False,
) -> AbstractContextManager[examples.Labelled]:
    if y is None:
        if not is_path(X):
            raise InputError("y is missing. Give a label for each image, or the path of a labelled folder.")
        if groups is not None:
            raise InputError("groups goes with y. For a labelled folder, use group_column or group_pattern.")
        folders = [Path(own) for own in apart if is_path(own)]
        return examples.of_path(Path(X), hints, grouping, notify, pixels, folders, testing)
    given = list(sources(X))
    labels = _labels(_one_each(y, len(given), "y needs that many labels"))
    if blank := sum(isinstance(label, str) and not label.strip() for label in labels):
        notify(
            f"The label is blank for {blank:,} of the images, and that counts as a class. "
            "If they have no label, leave them out."
        )
    if grouping.column is not None or (grouping.pattern is not None and not all(map(is_path, given))):
        raise InputError(
            "group_column goes with a labelled folder, and group_pattern with paths. Give groups."
        )
    names = [name_of(source, number) for number, source in enumerate(given)]
    if groups is None:
        found = grouping.groups([Item(name, None, name) for name in names], notify)
        groups = [found.get(name) for name in names]
    tied = [
        None if pd.isna(own) else str(own).strip() or None
        for own in _one_each(groups, len(given), "groups needs that many")
    ]
    scale = examples.scale_of(given, pixels, notify)
    named = map(examples.Named, names, labels, images(given, scale, notify), tied)
    return nullcontext(examples.Labelled(named, labels, scale))


def unlabelled(
    given: Any, scale: Scale, notify: Notify
) -> AbstractContextManager[examples.Unlabelled | None]:
    if given is None or is_path(given):
        return examples.unlabelled_of_path(given and Path(given), notify, scale)
    some = examples.evenly_spread(list(sources(given)), notify)
    return nullcontext(examples.Unlabelled(images(some, scale, notify), len(some)))


def to_label(given: Any, hints: Hints, notify: Notify) -> AbstractContextManager[list[Item]]:
    if is_path(given):
        return examples.items_to_label(Path(given), hints, notify)
    contents = (str(own) if is_path(own) else own for own in sources(given))
    return nullcontext([Item(name_of(own, number), None, own) for number, own in enumerate(contents)])


def _column(table: pd.DataFrame) -> Iterable[Any]:
    named = [name for name in table.columns if str(name).lower() in ("path", "image", "file", "filename")]
    if len(columns := named or list(table.columns)) != 1:
        raise InputError(
            f"X is a table of {len(table.columns):,} columns. Give the one that has the images or their "
            "paths, as in table['path']. Rows of pixels need reshaping to height x width."
        )
    return list(table[columns[0]])


def _opened(given: Any) -> Any:
    if isinstance(given, io.IOBase) and not isinstance(given, io.TextIOBase):
        given = given.read()
    return bytes(given) if isinstance(given, _BYTES) else given


def _labels(given: list[Any]) -> list[Label]:
    if all(type(label) in (int, float) for label in given):
        given = np.asarray(given).tolist()
    if len(kinds := set(map(type, given))) > 1 or kinds - {str, int, float, bool} or pd.isna(given).any():
        raise InputError("The labels must be all text or all numbers, with none missing.")
    return given


def _one_each(given: Any, count: int, needs: str) -> list[Any]:
    """As objects, since numpy would turn a NaN among texts into "nan"."""
    values = np.asarray(given.tolist() if hasattr(given, "tolist") else given, dtype=object)
    if values.shape != (count,):
        raise InputError(f"There are {count:,} images, so {needs}, in one dimension.")
    return [own.item() if hasattr(own, "item") else own for own in values]
