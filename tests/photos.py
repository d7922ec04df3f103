"""Pictures with detail at every scale, and the versions that augmenting tools make of them."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage


def field(seed, side=96):
    random = np.random.RandomState(seed)
    layers = (ndimage.gaussian_filter(random.normal(size=(side, side)), blur) * blur for blur in (1.5, 3, 8))
    return (values := sum(layers)) / values.std()


def grey(values):
    return Image.fromarray((128 + 35 * values).clip(0, 255).astype(np.uint8))


def photo(seed):
    return grey(field(seed))


def compressed(image, quality=70):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def moved(image, angle, shift, zoom):
    """As Keras does it, with the nearest pixel as the fill. `shift` is a share of each side."""
    pixels, turn = np.asarray(image.convert("L")), np.radians(angle)
    matrix = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    centre = np.array(pixels.shape) / 2
    offset = centre - matrix @ centre + np.multiply(shift, pixels.shape)
    return Image.fromarray(ndimage.affine_transform(pixels, matrix, offset, order=1, mode="nearest"))


CHANGES = {
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "tilted": lambda image: image.rotate(13, Image.Resampling.BILINEAR),
    "shifted": lambda image: moved(image, 0, (0.1, -0.13), 1),
    "zoomed": lambda image: moved(image, 0, 0, 0.8),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "compressed": compressed,
    "everything": lambda image: compressed(ImageOps.flip(moved(image, -25, (-0.08, 0.05), 1.1))),
}


def export(folder, classes=3, originals=5, changes=("mirrored", "turned"), first=0):
    """Write each photo with its versions, under labels that mean nothing. Its names start alike."""
    for number in range(classes * originals):
        own, image = folder / f"kind_{number % classes}", photo(first + number)
        own.mkdir(parents=True, exist_ok=True)
        for name, version in {"plain": image, **{name: CHANGES[name](image) for name in changes}}.items():
            version.save(own / f"{number}{name[:2]}{name[-1]}.png")
    return folder
