"""A look at a few images' pixels, where names alone can't tell a mask or a rendering from an example."""

import math
import statistics
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fsl_tui.core.datasets.readers.tree import Tree
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.imagefile import open_image
from fsl_tui.core.images.survey import find_scale

_SAMPLED = 5
_FEW_GREYS, _MOST_CLASSES = 8, 36
# The flatness of a mask, of one whose edges a JPEG has blurred, and of a photo at most. Drawings lie between.
WHOLLY_FLAT, FLAT, PHOTO = 0.995, 0.9, 0.7
_LEAST_CORRELATION = 0.9

T = TypeVar("T")


def spread(items: Sequence[T], most: int = _SAMPLED) -> Sequence[T]:
    return items if len(items) <= most else [items[n * len(items) // most] for n in range(most)]


def flatness(tree: Tree, images: Sequence[str]) -> float:
    """The share of a typical image that a few plain colours take. NaN if none can be read."""
    greys = [_greys(tree, image, 64, Image.Resampling.NEAREST) for image in spread(images)]
    shares = [np.sort(np.bincount(g))[-_FEW_GREYS:].sum() / g.size for g in greys if g is not None]
    return float(statistics.median_low(shares)) if shares else math.nan


def are_flat(tree: Tree, images: Sequence[str]) -> bool:
    return flatness(tree, images) >= FLAT


def are_class_numbers(tree: Tree, images: Sequence[str]) -> bool:
    """Tell whether the images are areas of a few small numbers, which look black. A dark photo has noise."""
    greys = [_greys(tree, image, 64, Image.Resampling.NEAREST) for image in spread(images)]
    if not (usable := [g for g in greys if g is not None and g.min() < g.max()]):
        return False
    return all(g.max() < _MOST_CLASSES and (g[1:] == g[:-1]).mean() > PHOTO for g in usable)


def are_alike(tree: Tree, pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether each pair shows one picture. Scans all look alike, so it must beat the other pairings."""
    greys = [[_greys(tree, image, 16, Image.Resampling.BOX) for image in pair] for pair in spread(pairs)]
    usable = [(a, b) for a, b in greys if a is not None and b is not None and a.std() and b.std()]
    if (n := len(usable)) < 2:
        return False
    distances = 1 - np.corrcoef([a for a, _ in usable], [b for _, b in usable])[:n, n:]
    paired, mixed = np.median(distances.diagonal()), np.median(distances[~np.eye(n, dtype=bool)])
    return bool(paired < min(1 - _LEAST_CORRELATION, mixed / 4))


def share_colours(tree: Tree, pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether most images have their partner's colours, as a turned or cut-out copy does.

    The others that it must beat are its neighbours in the list, since a class has its colours too.
    """
    sample = dict.fromkeys([*pairs[:_SAMPLED], *pairs[-_SAMPLED:]])
    both = [[_colours(tree, image) for image in pair] for pair in sample]
    usable = [(a, b) for a, b in both if a is not None and b is not None]
    if (n := len(usable)) < _SAMPLED:
        return False
    likeness = np.array([a for a, _ in usable]) @ np.array([b for _, b in usable]).T
    return bool(10 * (likeness.argmax(axis=1) == np.arange(n)).sum() >= 7 * n)


def are_grey(tree: Tree, images: Sequence[str]) -> bool:
    pixels = (_small(tree, image, 16, Image.Resampling.NEAREST) for image in spread(images))
    return not any(np.ptp(np.asarray(own.convert("RGB")), axis=2).any() for own in pixels if own)


def _colours(tree: Tree, image: str) -> NDArray[np.float64] | None:
    """The roots of its colours' shares, without the black that fills what was cut away."""
    if (picture := _small(tree, image, 64, Image.Resampling.NEAREST)) is None:
        return None
    codes = (np.asarray(picture.convert("RGB")) // 16).reshape(-1, 3) @ np.array([256, 16, 1])
    counts = np.bincount(codes, minlength=16**3)[1:]
    return np.sqrt(counts / max(counts.sum(), 1), dtype=np.float64)


def _greys(tree: Tree, image: str, side: int, how: Image.Resampling) -> NDArray[np.uint8] | None:
    picture = _small(tree, image, side, how)
    return None if picture is None else np.asarray(picture.convert("L")).ravel()


def _small(tree: Tree, image: str, side: int, how: Image.Resampling) -> Image.Image | None:
    """Scaled by itself, as an image of 10 bits in 16 would otherwise be flat black."""
    try:
        picture = open_image(tree.root / image, find_scale([tree.item(image, None)])[0])
    except InputError:
        return None
    return picture.resize((side, side), how)
