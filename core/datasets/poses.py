"""Guess which images show the same thing in another pose, and in which, without comparing every pair.

A disc of an image is described by the Fourier series of several rings (circular harmonics). A turn changes
only the phases, and a flip only their sign, so the sizes serve to look a disc up, and the phases then give
the pose. Each image's middle disc is indexed at three zooms, and discs all over each image are looked up.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.datasets.alignment import Floats, Thumbnails, detail, places
from fsl_tui.core.randomness import Indices

Discs = NDArray[np.complex64]  # (..., harmonics, rings)

_SIDE, _RADIUS, _RINGS, _HARMONICS = 24, 0.62, 6, 8
_ZOOMS = np.array([1, 0.8, 1.25])
_ANGLES = np.arange(48) * 2 * np.pi / 48
_GRID = np.mgrid[-4:5, -4:5].reshape(2, -1).T * 0.11
_CENTRES = _GRID[np.hypot(*_GRID.T) <= 0.5]
_PER_CELL, _CELLS_EACH = (
    1024,
    3,
)  # about how many discs a cell of the index holds, and how many cells hold each
_AT_ONCE = 512


class PoseIndex:
    """The middle discs of some images, in cells of similar ones."""

    def __init__(self, images: Thumbnails) -> None:
        self._images = images
        middles = [
            _discs(images[start : start + _AT_ONCE], True) for start in range(0, len(images), _AT_ONCE)
        ]
        self._discs = np.concatenate(middles).reshape(-1, _HARMONICS, _RINGS)
        keys = _keys(self._discs)
        self._mean = keys.mean(0)
        keys -= self._mean
        self._keys = keys / (np.linalg.norm(keys, axis=1, keepdims=True) + 1e-6)
        self._pivots = self._keys[:: _PER_CELL // _CELLS_EACH]
        cells = np.argsort(-self._keys @ self._pivots.T, axis=1, kind="stable")[:, :_CELLS_EACH]
        self._cells = [np.flatnonzero((cells == cell).any(1)) for cell in range(len(self._pivots))]

    def likeliest(self, asked: Indices, sets: Indices, count: int) -> tuple[Indices, Floats, Floats]:
        """Guess `count` poses for each asked image, among the images that have another number in `sets`.

        Returns the pairs, with the asked image second, their warps, and the correlations of their discs.
        """
        parts = [
            self._likeliest(part, sets, count)
            for part in np.split(asked, range(_AT_ONCE, len(asked), _AT_ONCE))
        ]
        pairs, warps, scores = map(np.concatenate, zip(*parts, strict=True))
        return pairs, warps, scores

    def _likeliest(self, asked: Indices, sets: Indices, count: int) -> tuple[Indices, Floats, Floats]:
        discs = _discs(self._images[asked], False).reshape(-1, _HARMONICS, _RINGS)
        owners = asked.repeat(len(_CENTRES))
        nearest = self._nearest(_keys(discs) - self._mean, sets[owners], sets.repeat(len(_ZOOMS)))
        scores = _correlations(self._discs[nearest], discs)
        others, poses, scores = nearest // len(_ZOOMS), scores.argmax(1), scores.max(1)
        order = np.lexsort((-scores, owners))
        order = order[sets[others[order]] != sets[owners[order]]]
        # A pair may come in several poses, since the best one of a nearly symmetric image is often wrong.
        guesses = (owners * len(sets) + others) * 2 * len(_ANGLES) + (poses + 3) // 6
        order = order[np.sort(np.unique(guesses[order], return_index=True)[1])]
        kept = order[np.arange(len(order)) - np.searchsorted(owners[order], owners[order]) < count]
        warps = _warps(poses[kept], _ZOOMS[nearest[kept] % len(_ZOOMS)], _CENTRES[kept % len(_CENTRES)])
        return np.stack([others[kept], owners[kept]], 1), warps, scores[kept]

    def _nearest(self, keys: Floats, ours: Indices, theirs: Indices) -> Indices:
        """Return for each key the most similar disc of its cell that is of another set."""
        nearest, cells = np.zeros(len(keys), np.int64), (keys @ self._pivots.T).argmax(1)
        for cell, members in enumerate(self._cells):
            if len(members) and len(asking := np.flatnonzero(cells == cell)):
                likeness = keys[asking] @ self._keys[members].T
                likeness[ours[asking, None] == theirs[members]] = -np.inf
                nearest[asking] = members[likeness.argmax(1)]
        return nearest


def symmetry(image: Thumbnails) -> float:
    """Return the highest correlation of an image's middle with its own flips and larger turns."""
    disc = _discs(image[None], True)[0, :1]
    turned = np.concatenate([np.cos(_ANGLES) < 0.8, np.ones(len(_ANGLES), bool)])
    return float(_correlations(disc, disc)[0, turned].max())


def _discs(images: Thumbnails, middle: bool) -> Discs:
    """Describe the middle disc at each zoom, or else the disc around each centre."""
    values = (detail(images, _SIDE, 0.7, 2.5).reshape(len(images), -1) @ _filters(middle)).reshape(
        len(images), -1, 2 * _HARMONICS * _RINGS
    )
    values /= np.sqrt(np.vecdot(values, values))[..., None] + 1e-6
    return values.view(np.complex64).reshape(len(images), -1, _HARMONICS, _RINGS)


@cache
def _filters(middle: bool) -> Floats:
    """Return (pixels, discs * harmonics * rings * 2), with real and imaginary parts side by side."""
    centres, zooms = (np.zeros((1, 2)), _ZOOMS) if middle else (_CENTRES, np.ones(1))
    x, y = (places(_SIDE)[:2].T[:, None] - centres).transpose(2, 0, 1)[..., None, None] / zooms[:, None, None]
    width = _RADIUS / _RINGS
    radii, harmonics = (np.arange(_RINGS) + 0.7) * width, np.arange(_HARMONICS)[:, None]
    rings = np.exp(-np.minimum(((np.hypot(x, y) - radii) / (0.55 * width)) ** 2 / 2, 20)) / np.sqrt(radii)
    # A small ring has too few pixels for the higher harmonics.
    weights = (harmonics <= 22 * radii) * np.where(harmonics, 1, 0.7)
    filters = rings * weights * np.exp(-1j * harmonics * np.arctan2(y, x))
    return np.asarray(filters.reshape(_SIDE**2, -1).astype(np.complex64).view(np.float32))


def _keys(discs: Discs) -> Floats:
    """Return what no flip or turn changes: the sizes, and how each ring's phases agree with the next's."""
    agreement = (discs[..., 1:] * discs[..., :-1].conj()).real
    agreement = np.copysign(np.sqrt(np.abs(agreement)), agreement) / 2
    return np.concatenate([np.abs(discs), agreement], -1).reshape(len(discs), -1)


def _correlations(first: Discs, second: Discs) -> Floats:
    """Return (discs, poses): at each angle, and then at each angle with a flip."""
    turns = np.exp(1j * np.arange(_HARMONICS)[:, None] * _ANGLES).astype(np.complex64)
    return np.concatenate(
        [(np.einsum("dhr,dhr->dh", own, second) @ turns).real for own in (first.conj(), first)], 1
    )


def _warps(poses: Indices, zooms: NDArray[np.float64], centres: NDArray[np.float64]) -> Floats:
    angles, flips = _ANGLES[poses % len(_ANGLES)], np.where(poses < len(_ANGLES), 1, -1)
    cos, sin = np.cos(angles) / zooms, np.sin(angles) / zooms
    rows = [cos, -sin * flips, centres[:, 0], sin, cos * flips, centres[:, 1]]
    return np.stack(rows, 1).reshape(-1, 2, 3).astype(np.float32)
