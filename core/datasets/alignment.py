"""Find pairs of small grey images that may show the same thing, and measure how well they align.

Places run from -1 to 1 across an image. A warp is a (2, 3) matrix that takes a place in the first image of a
pair to the same place in the second.

`PoseIndex` proposes pairs and their warps without comparing every pair. A disc of an image is described by
the Fourier series of several rings (circular harmonics). A turn changes only the phases, and a flip only
their sign, so the sizes serve to look a disc up, and the phases then give the pose. Each image's middle disc
is indexed at three zooms, and discs all over each image are looked up.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.randomness import Indices

Floats = NDArray[np.float32]
Thumbnails = NDArray[np.uint8]  # (images, side, side)
Discs = NDArray[np.complex64]  # (..., harmonics, rings)

# The side at which a pair is aligned, the steps taken there, and the correlation that it needs to go on.
_LEVELS = ((14, 4, 0.55), (24, 3, 0.4), (36, 1, 0.0))
_MOST_STRETCH, _LEAST_OVERLAP = 1.7, 0.2
_PAIRS_AT_ONCE = 64

_SIDE, _RADIUS, _RINGS, _HARMONICS = 24, 0.62, 6, 8
_ZOOMS = np.array([1, 0.8, 1.25])
_ANGLES = np.arange(48) * 2 * np.pi / 48
_GRID = np.mgrid[-4:5, -4:5].reshape(2, -1).T * 0.11
_CENTRES = _GRID[np.hypot(*_GRID.T) <= 0.5]
_PER_CELL = 1024  # about how many discs a cell of the index holds
_CELLS_EACH = 3  # how many cells hold each disc
_IMAGES_AT_ONCE = 512


def mismatches(images: Thumbnails, pairs: Indices, warps: Floats) -> Floats:
    """Return 1 minus the correlation of each pair's detail, after refining its first guess of a warp.

    The alignment is Lucas and Kanade's (1981), affine and from coarse to fine. A pair that it can't align
    gets 1.
    """
    results = np.ones(len(pairs), np.float32)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        which = np.arange(start, min(start + _PAIRS_AT_ONCE, len(pairs)))
        refined = warps[which]
        for side, steps, least in _LEVELS:
            fixed, moving = detail(images[pairs[which].T], side, 0.6, 2.0)
            refined, correlations = _refined(fixed, moving, refined, steps)
            which, refined = which[correlations > least], refined[correlations > least]
            if not len(which):
                break
        else:
            fixed, moving = images[pairs[which].T].astype(np.float32)
            results[which] = _mismatches(fixed, moving, refined)
    return results


def detail(images: Thumbnails | Floats, side: int, fine: float, coarse: float) -> Floats:
    """Resize the images, keep what lies between two blurs, and even out its contrast.

    The evening lets faint marks count beside strong outlines, which different parts of one kind share.
    """
    values = images.astype(np.float32, copy=False)
    band = _blurred(values, side, fine) - _blurred(values, side, coarse)
    energy = _blurred(band * band, side, 2.0)
    return np.asarray(band / np.sqrt(energy + 0.3 * energy.mean((-1, -2), keepdims=True) + 0.05))


def detailed_share(image: Thumbnails) -> float:
    """Return the share of an image that has detail: little for a stroke or an outline, most for a photo."""
    energy = _blurred(detail(image, 24, 0.7, 1.6) ** 2, 24, 1.0)
    return float(energy.mean() ** 2 / ((energy**2).mean() + 1e-6))


@cache
def _places(side: int) -> Floats:
    """Return each pixel's x, y and 1, as (3, side * side)."""
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) * 2 / side - 1
    return np.stack([x, y, np.ones_like(x)]).astype(np.float32)


def _refined(fixed: Floats, moving: Floats, warps: Floats, steps: int) -> tuple[Floats, Floats]:
    """Return better warps, and the correlations before the last step."""
    count, side = fixed.shape[:2]
    seen = _window(_places(side)) > 0
    grid = _places(side)[:, seen]
    slopes = np.stack([np.gradient(fixed, 2 / side, axis=axis) for axis in (2, 1)], 1)
    slopes = slopes.reshape(count, 2, -1).compress(seen, 2)
    moves = (slopes[:, :, None] * grid).reshape(count, 6, -1)
    fixed = fixed.reshape(count, -1).compress(seen, 1)
    for _ in range(steps):
        moved = warps @ grid
        weights = _window(moved) * _window(grid)
        (ours, length), (theirs, _) = _unit(fixed * weights), _unit(_sampled(moving, moved) * weights)
        jacobian = moves * (weights / length)[:, None]
        damped = jacobian @ jacobian.mT + np.eye(6, dtype=np.float32)
        step = np.linalg.solve(damped, jacobian @ (ours - theirs)[..., None])
        warps = warps + warps[..., :2] @ step.reshape(-1, 2, 3).astype(np.float32)
    return warps, np.vecdot(ours, theirs)


def _mismatches(fixed: Floats, moving: Floats, warps: Floats) -> Floats:
    count, side = fixed.shape[:2]
    moved = warps @ _places(side)
    weights = _window(moved) * _window(_places(side))
    ours, theirs = (
        _unit(detail(images, side, 0.7, 1.6).reshape(count, -1) * weights)[0]
        for images in (fixed, _sampled(moving, moved).reshape(fixed.shape))
    )
    most, least = np.linalg.svd(warps[..., :2], compute_uv=False).T
    plausible = (weights.mean(1) > _LEAST_OVERLAP) & (most < _MOST_STRETCH) & (least > 1 / _MOST_STRETCH)
    return np.where(plausible, 1 - np.vecdot(ours, theirs), 1)


def _window(at: Floats) -> Floats:
    """Weigh places within a disc, because a turn fills the corners with something else."""
    return np.clip((0.9 - at[..., 0, :] ** 2 - at[..., 1, :] ** 2) * 2.5, 0, 1)


def _sampled(images: Floats, at: Floats) -> Floats:
    """Read each image at its own places, (images, 2, places), bilinearly."""
    count, side = images.shape[:2]
    pixels = np.clip((at + 1) * (side / 2) - 0.5, 0, side - 1.001)
    whole = np.floor(pixels)
    right, down = (pixels - whole).swapaxes(0, 1)
    first = (whole[:, 1] * side + whole[:, 0]).astype(np.intp) + np.arange(count)[:, None] * side * side
    a, b, c, d = (images.ravel()[step:].take(first) for step in (0, 1, side, side + 1))
    top = a + right * (b - a)
    return np.asarray(top + down * (c + right * (d - c) - top))


def _unit(values: Floats) -> tuple[Floats, Floats]:
    """Return the rows at length 1, and the lengths that they had."""
    lengths = np.sqrt(np.vecdot(values, values))[:, None] + 1e-4
    return values / lengths, lengths


def _blurred(images: Floats, side: int, deviation: float) -> Floats:
    """Resize to `side` with a Gaussian blur, whose deviation is in the new pixels."""
    weights = _blurring(images.shape[-1], side, deviation)
    return weights.T @ (images.reshape(-1, len(weights)) @ weights).reshape(*images.shape[:-1], side)


@cache
def _blurring(old: int, new: int, deviation: float) -> Floats:
    apart = (np.arange(old)[:, None] + 0.5) * new / old - (np.arange(new) + 0.5)
    weights = np.exp(-((apart / deviation) ** 2) / 2)
    weights[weights < 1e-4] = 0  # tiny floats are slow
    return np.asarray(weights / weights.sum(0), np.float32)


# Likely pairs and their poses


class PoseIndex:
    """The middle discs of some images, in cells of similar ones."""

    def __init__(self, images: Thumbnails) -> None:
        self._images = images
        middles = [_discs(part, middle=True) for part in _parts(images)]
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
        parts = [self._likeliest(part, sets, count) for part in _parts(asked)]
        pairs, warps, scores = map(np.concatenate, zip(*parts, strict=True))
        return pairs, warps, scores

    def _likeliest(self, asked: Indices, sets: Indices, count: int) -> tuple[Indices, Floats, Floats]:
        discs = _discs(self._images[asked], middle=False).reshape(-1, _HARMONICS, _RINGS)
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


def _parts(values: NDArray[Any]) -> list[NDArray[Any]]:
    return np.split(values, range(_IMAGES_AT_ONCE, len(values), _IMAGES_AT_ONCE))


def symmetry(image: Thumbnails) -> float:
    """Return the highest correlation of an image's middle with its own flips and larger turns."""
    disc = _discs(image[None], middle=True)[0, :1]
    turned = np.concatenate([np.cos(_ANGLES) < 0.8, np.ones(len(_ANGLES), bool)])
    return float(_correlations(disc, disc)[0, turned].max())


def _discs(images: Thumbnails, middle: bool) -> Discs:
    """Describe the middle disc at each zoom, or else the disc around each centre."""
    details = detail(images, _SIDE, 0.7, 2.5).reshape(len(images), -1)
    values = (details @ _filters(middle)).reshape(len(images), -1, 2 * _HARMONICS * _RINGS)
    values /= np.sqrt(np.vecdot(values, values))[..., None] + 1e-6
    return values.view(np.complex64).reshape(len(images), -1, _HARMONICS, _RINGS)


@cache
def _filters(middle: bool) -> Floats:
    """Return (pixels, discs * harmonics * rings * 2), with real and imaginary parts side by side."""
    centres, zooms = (np.zeros((1, 2)), _ZOOMS) if middle else (_CENTRES, np.ones(1))
    x, y = (_places(_SIDE)[:2].T[:, None] - centres).transpose(2, 0, 1)[..., None, None] / zooms[
        :, None, None
    ]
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
    unflipped, flipped = (np.einsum("dhr,dhr->dh", side, second) @ turns for side in (first.conj(), first))
    return np.concatenate([unflipped.real, flipped.real], 1)


def _warps(poses: Indices, zooms: NDArray[np.float64], centres: NDArray[np.float64]) -> Floats:
    angles, flips = _ANGLES[poses % len(_ANGLES)], np.where(poses < len(_ANGLES), 1, -1)
    cos, sin = np.cos(angles) / zooms, np.sin(angles) / zooms
    rows = [cos, -sin * flips, centres[:, 0], sin, cos * flips, centres[:, 1]]
    return np.stack(rows, 1).reshape(-1, 2, 3).astype(np.float32)
