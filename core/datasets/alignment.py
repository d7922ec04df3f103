"""Lay one small grey image over another, and measure how much their fine detail then differs.

Places run from -1 to 1 across an image. A warp is a (2, 3) matrix that takes a place in the first image of a
pair to the same place in the second.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.randomness import Indices

Floats = NDArray[np.float32]
Thumbnails = NDArray[np.uint8]  # (images, side, side)

# The side at which a pair is aligned, the steps taken there, and the correlation that it needs to go on.
_LEVELS = ((14, 4, 0.55), (24, 3, 0.4), (36, 1, 0.0))
_MOST_STRETCH, _LEAST_OVERLAP = 1.7, 0.2
_AT_ONCE = 64


def mismatches(images: Thumbnails, pairs: Indices, warps: Floats) -> Floats:
    """Return 1 minus the correlation of each pair's detail, after refining its first guess of a warp.

    The alignment is Lucas and Kanade's (1981), affine and from coarse to fine. A pair that it can't align
    gets 1.
    """
    found = np.ones(len(pairs), np.float32)
    for start in range(0, len(pairs), _AT_ONCE):
        which = np.arange(start, min(start + _AT_ONCE, len(pairs)))
        own = warps[which]
        for side, steps, least in _LEVELS:
            fixed, moving = detail(images[pairs[which].T], side, 0.6, 2.0)
            own, correlations = _refined(fixed, moving, own, steps)
            which, own = which[correlations > least], own[correlations > least]
            if not len(which):
                break
        else:
            fixed, moving = images[pairs[which].T].astype(np.float32)
            found[which] = _mismatches(fixed, moving, own)
    return found


def detail(images: Thumbnails | Floats, side: int, fine: float, coarse: float) -> Floats:
    """Resize the images, keep what lies between two blurs, and even out its contrast.

    The evening lets faint marks count beside strong outlines, which different parts of one kind share.
    """
    band = _band(images.astype(np.float32, copy=False), side, fine, coarse)
    energy = _blurred(band * band, side, 2.0)
    return np.asarray(band / np.sqrt(energy + 0.3 * energy.mean((-1, -2), keepdims=True) + 0.05))


def detailed_share(image: Thumbnails) -> float:
    """Return the share of an image that has detail: little for a stroke or an outline, most for a photo."""
    energy = _blurred(detail(image, 24, 0.7, 1.6) ** 2, 24, 1.0)
    return float(energy.mean() ** 2 / ((energy**2).mean() + 1e-6))


@cache
def places(side: int) -> Floats:
    """Return each pixel's x, y and 1, as (3, side * side)."""
    y, x = (np.indices((side, side)).reshape(2, -1) + 0.5) * 2 / side - 1
    return np.stack([x, y, np.ones_like(x)]).astype(np.float32)


def _refined(fixed: Floats, moving: Floats, warps: Floats, steps: int) -> tuple[Floats, Floats]:
    """Return better warps, and the correlations before the last step."""
    count, side = fixed.shape[:2]
    seen = _window(places(side)) > 0
    grid = places(side)[:, seen]
    slopes = (
        np.stack([np.gradient(fixed, 2 / side, axis=axis) for axis in (2, 1)], 1)
        .reshape(count, 2, -1)
        .compress(seen, 2)
    )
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
    moved = warps @ places(side)
    weights = _window(moved) * _window(places(side))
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


def _band(images: Floats, side: int, fine: float, coarse: float) -> Floats:
    return _blurred(images, side, fine) - _blurred(images, side, coarse)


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
