"""Datasets that need no download: two real ones, and three generated domains.

The generated classes differ in kind: by stroke, by colour and outline, by frequency. They use RandomState,
whose numbers numpy keeps the same from release to release.
"""

import colorsys
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fsl_tui.core.datasets.catalogue import ORGANAMNIST
from fsl_tui.core.datasets.dataset import Provenance
from fsl_tui.core.datasets.importing import Pack, Sample
from fsl_tui.core.datasets.readers.arrays import read_pack
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE as SIZE

CLASSES = 120  # a fifth of them, the test side, is enough for 20-way episodes
PER_CLASS = 20
_OVERSAMPLE = 2
_CANVAS = SIZE * _OVERSAMPLE

Points = NDArray[np.float64]  # (..., 2), with the picture from -1 to 1


@dataclass(frozen=True)
class Builtin:
    """A built-in dataset. Its counts are stated, so that a listing needn't build the images."""

    name: str
    n_classes: int
    n_images: int
    provenance: Provenance
    make: Callable[[], Pack]

    def samples(self) -> Iterator[Sample]:
        return self.make().samples(SIZE)


def _organamnist_sample() -> Pack:
    return read_pack(Path(__file__).with_name("organamnist_sample.npz"))


def _digits() -> Pack:
    from sklearn.datasets import load_digits  # a second to import

    digits = load_digits()
    images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
    return Pack(images, [str(digit) for digit in digits.target], None)


def _glyphs() -> Pack:
    """Draw characters of two to four curved strokes, each copy by an unsteady hand."""
    random = RandomState(1)
    t = np.linspace(0, 1, 10)[:, None]
    bezier = np.hstack([(1 - t) ** 2, 2 * t * (1 - t), t**2])
    images = []
    for _ in range(CLASSES):
        strokes = random.uniform(-0.8, 0.8, (random.randint(2, 5), 3, 2))
        for _ in range(PER_CLASS):
            written = _placed(strokes + random.normal(0, 0.09, strokes.shape), random, 0.25, (0.8, 1.1), 0.15)
            canvas = Image.new("L", (_CANVAS, _CANVAS), 255)
            pen, width = ImageDraw.Draw(canvas), random.randint(3, 6)
            for curve in bezier @ written:
                pen.line(_on_canvas(curve), fill=0, width=width)
            images.append(np.asarray(canvas.reduce(_OVERSAMPLE)))
    return _pack("glyph", np.stack(images))


def _shapes() -> Pack:
    """Draw ten outlines in six hues, solid or hollow, turned at random on a mottled ground."""
    random = RandomState(2)
    polygons = [_star(corners, np.cos(np.pi / corners)) for corners in (3, 4, 5, 16)]
    stars = [_star(corners, waist) for corners, waist in ((3, 0.25), (4, 0.35), (5, 0.45), (8, 0.6))]
    flattened = [_star(16, 1) * (1, 0.45), _star(2, 0.4)]
    images = []
    for outline, hue, solid in itertools.product(polygons + stars + flattened, range(6), (True, False)):
        for _ in range(PER_CLASS):
            ground = Image.fromarray(random.randint(10, 130, (3, 3, 3)).astype(np.uint8))
            canvas = ground.resize((_CANVAS, _CANVAS), Image.Resampling.BILINEAR)
            shade = colorsys.hsv_to_rgb((hue + random.normal(0, 0.2)) / 6 % 1, *random.uniform(0.5, 1, 2))
            colour = tuple(int(90 + 165 * channel) for channel in shade)
            corners = _on_canvas(_placed(outline, random, np.pi, (0.55, 0.8), 0.2))
            pen = ImageDraw.Draw(canvas)
            if solid:
                pen.polygon(corners, fill=colour)
            pen.line(corners + corners[:2], fill=colour, width=4)
            images.append(np.asarray(canvas.reduce(_OVERSAMPLE)))
    return _pack("shape", np.stack(images))


def _textures() -> Pack:
    """Draw weaves of three gratings. A class fixes their pitch and direction, never their phase."""
    random = RandomState(3)
    y, x = np.mgrid[:SIZE, :SIZE]
    images = []
    for _ in range(CLASSES):
        shape = (PER_CLASS, 3, 1, 1)
        pitch = np.exp(random.uniform(-1.2, 0.6, (3, 1, 1)) + random.normal(0, 0.12, shape))
        angle = random.uniform(0, np.pi, (3, 1, 1)) + random.normal(0, 0.2, shape)
        phase = random.uniform(0, 2 * np.pi, shape)
        waves = np.sin(pitch * (x * np.cos(angle) + y * np.sin(angle)) + phase)
        weave = (waves * random.uniform(8, 36, shape)).sum(1) + random.uniform(95, 160, (PER_CLASS, 1, 1))
        images.append(np.clip(weave + random.normal(0, 18, weave.shape), 0, 255).astype(np.uint8))
    return _pack("texture", np.concatenate(images))


def _star(corners: int, waist: float) -> Points:
    angles = np.arange(2 * corners) * np.pi / corners
    radii = np.tile([1, waist], corners)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)


def _placed(
    points: Points, random: RandomState, turn: float, scale: tuple[float, float], shift: float
) -> Points:
    angle = random.uniform(-turn, turn)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.asarray(points @ rotation * random.uniform(*scale) + random.uniform(-shift, shift, 2))


def _on_canvas(points: Points) -> list[tuple[float, float]]:
    return [(x, y) for x, y in ((points + 1) * (_CANVAS / 2)).tolist()]


def _pack(noun: str, images: NDArray[np.uint8]) -> Pack:
    return Pack(images, [f"{noun}-{number // PER_CLASS:03}" for number in range(len(images))], None)


def _generated(name: str, domain: str, make: Callable[[], Pack]) -> Builtin:
    provenance = Provenance(domain=domain, credit="generated by fsl-tui", generated=True)
    return Builtin(name, CLASSES, CLASSES * PER_CLASS, provenance, make)


_DIGITS = Provenance(
    domain="handwritten characters",
    origin="UCI optical digits",
    credit="Alpaydin and Kaynak 1998, as shipped with scikit-learn",
    terms="CC BY 4.0",
)

BUILTINS = {
    builtin.name: builtin
    for builtin in (
        Builtin("organamnist-sample", 11, 1100, ORGANAMNIST.provenance, _organamnist_sample),
        Builtin("digits", 10, 1797, _DIGITS, _digits),
        _generated("glyphs", "stroke glyphs", _glyphs),
        _generated("shapes", "coloured shapes", _shapes),
        _generated("textures", "textures", _textures),
    )
}
