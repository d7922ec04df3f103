"""How many versions of one image are missed, and how many different images are joined.

    python benchmarks/versions.py [--data FOLDER]

For each domain and inspection set it makes three versions of ten images in each of three classes, in several
ways and without the original. It prints the share of pairs of versions that stay apart, and in brackets the
pairs of different originals that are joined. "as it is" counts the images that are joined in the whole,
unchanged set. Some of those are real: grocery and kth_tips have several shots of one scene.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from fsl_tui.core.datasets.versions import find_versions, listed_sets, thumbnail

random = np.random.default_rng(1)


def saved(image, brightness):
    brightened = ImageEnhance.Brightness(image).enhance(1 + random.uniform(-brightness, brightness))
    brightened.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def turned(image):
    way = int(random.integers(8))
    return image if way == 7 else image.transpose(way)


def flips(image):
    return saved(turned(image), 0.2)


def roboflow(image):
    """A flip or quarter turn, a crop by up to a fifth, and up to 15 degrees with black corners."""
    image, cut = turned(image), random.uniform(0, 0.2)
    corner = random.uniform(0, cut, 2)
    box = np.concatenate([corner, corner + 1 - cut]) * np.tile(image.size, 2)
    cropped = image.resize(image.size, box=tuple(box))
    return saved(cropped.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR), 0.25)


def keras(image, strength=1):
    """Up to 20 degrees, and a shift and a zoom by up to a tenth, each times `strength`."""
    pixels, angle = np.asarray(image), np.radians(random.uniform(-20, 20) * strength)
    shift, zoom = random.uniform(-0.1, 0.1, (2, 2)) * strength
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (1 + zoom)
    centre = np.array(pixels.shape) / 2
    offset = centre - matrix @ centre + shift * pixels.shape
    moved = Image.fromarray(ndimage.affine_transform(pixels, matrix, offset, order=1, mode="nearest"))
    return ImageOps.mirror(moved) if random.random() < 0.5 else moved


CHANGES = {"flips": flips, "Roboflow": roboflow, "Keras": keras, "Keras x2": lambda image: keras(image, 2)}


def measured(classes, change):
    chosen = [(label, image) for label, images in enumerate(classes[:3]) for image in images[:10]]
    thumbnails = np.stack([thumbnail(change(image)) for _, image in chosen for _ in range(3)])
    sets = find_versions(thumbnails, np.repeat([label for label, _ in chosen], 3))
    first, second = np.triu_indices(len(sets), 1)
    same, joined = first // 3 == second // 3, sets[first] == sets[second]
    return f"{1 - joined[same].mean():.0%} ({joined[~same].sum() // 9})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data
    print(f"{'':20}", *(f"{name:>11}" for name in ("as it is", *CHANGES)))
    for folder in (*sorted(data.glob("domains/*/")), *sorted(data.glob("inspection/*/test/"))):
        classes = [
            [Image.open(file).convert("L") for file in sorted(own.iterdir())]
            for own in sorted(folder.glob("*/"))
        ]
        thumbnails = np.stack([thumbnail(image) for images in classes for image in images])
        sets = listed_sets(find_versions(thumbnails, np.repeat(range(len(classes)), list(map(len, classes)))))
        cells = [
            f"{sum(map(len, sets))} of {len(thumbnails)}",
            *(measured(classes, c) for c in CHANGES.values()),
        ]
        print(f"{folder.relative_to(data).parts[1]:20}", *(f"{cell:>11}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
