"""Convert an image's colours to sRGB, and keep pale drawings visible on a white ground.

The program that `model export` prints holds a copy of this code, so it imports nothing of ours.
"""

import io
import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_CODES = "colour_codes"  # in an image's `info`, since Pillow closes the file once it is loaded
_D65 = (0.3127, 0.329)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
_SRGB = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# The xy of white, and of red, green and blue, by their code in ITU-T H.273. The others are close to sRGB.
_GAMUTS = {9: (_D65, (0.708, 0.292, 0.17, 0.797, 0.131, 0.046)), 11: ((0.314, 0.351), _P3), 12: (_D65, _P3)}
_GAMMAS, _PQ, _HLG = {5: 2.8, 8: 1.0, 17: 2.6}, 16, 18  # tone curves, likewise
_MOST_LINES = 128  # rows, and columns, that are searched for edges
_DARKER = 0.2  # white ink stays unlike black ink


def as_viewed(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return an 8-bit image in sRGB, darkened if it would be lost on white. Most are returned as they are."""
    transparent = image.has_transparency_data
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    to_srgb = _to_srgb(profile, mode) if profile and image.mode != "LAB" else None
    if not (to_srgb or transparent):
        return image
    whole = image.convert(mode + "A") if transparent else image
    colours = whole if whole.mode == mode else whole.convert(mode)
    viewed = to_srgb(colours) if to_srgb else colours
    if transparent:
        viewed.putalpha(alpha := whole.getchannel("A"))
        if _is_lost_on_white(viewed):
            viewed = viewed.point(lambda value: round(value * _DARKER))
            viewed.putalpha(alpha)
        elif not to_srgb:
            return image
    viewed.info = {}  # or it would be converted again
    return viewed


def profile_of(image: Image.Image) -> bytes | None:
    """Return the image's ICC profile, or one for its colour codes. Call this before the image is loaded."""
    if isinstance(profile := image.info.get("icc_profile"), bytes) and profile:
        return profile
    if nclx := image.info.get("nclx_profile"):  # of a HEIC file
        return _coded_profile(nclx["color_primaries"], nclx["transfer_characteristics"])
    if image.format in ("AVIF", "PNG") and (file := getattr(image, "fp", None)):  # Pillow skips their codes
        place = file.tell()
        file.seek(0)
        if found := re.search(rb"(?s)colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", file.read(4096)):
            image.info[_CODES] = [ord(code) for code in found.groups() if code]
        file.seek(place)
    return _coded_profile(*image.info[_CODES]) if _CODES in image.info else None


@lru_cache
def _coded_profile(gamut: int, curve: int) -> bytes | None:
    """Build the profile for two codes of H.273. HDR is cut off at the reference white of ITU-R BT.2408."""
    if gamut not in _GAMUTS and curve not in (*_GAMMAS, _PQ, _HLG):
        return None
    from imagecodecs import cms_profile

    signal = np.linspace(0, 1, 256)
    if curve in _GAMMAS:
        light = signal ** _GAMMAS[curve]
    elif curve == _PQ:
        root = signal ** (1 / 78.84375)
        light = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610) * 10_000 / 203
    elif curve == _HLG:
        scene = np.where(signal < 0.5, signal**2 / 3, (np.exp((signal - 0.55991) / 0.17883) + 0.28467) / 12)
        light = scene**1.2 * 1000 / 203
    else:
        light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    white, primaries = _GAMUTS.get(gamut, (_D65, _SRGB))
    table = np.rint(light.clip(0, 1) * 65535).astype(np.uint16)
    return bytes(cms_profile("rgb", whitepoint=white, primaries=primaries, transferfunction=table))


@lru_cache(32)
def _to_srgb(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image] | None:
    """Build the conversion from a profile. None if it is sRGB already, damaged, or for another mode."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    bands = Image.getmodebands(mode)
    levels = np.arange(0, 256, 1 if mode == "L" else 51, dtype=np.uint8)
    grid = np.stack(np.meshgrid(*[levels] * bands), axis=-1)
    samples = Image.frombytes(mode, (len(levels) ** bands, 1), grid.tobytes())
    converted = np.asarray(transform.apply(samples), int)
    if np.abs(converted - np.asarray(samples.convert("RGB"))).mean() < 1 or np.ptp(converted) < 128:
        return None
    greys = converted[0, :, 1].tolist()
    return (lambda image: image.point(greys)) if mode == "L" else transform.apply


def _is_lost_on_white(image: Image.Image) -> bool:
    """Tell whether a drawing is pale throughout, or has white parts that only its alpha channel outlines.

    A white sheet, fill or halo with something visible in it isn't lost.
    """
    *of_colours, of_alpha = (band.histogram() for band in image.split())
    if not any(of_alpha[:255]) or not all(any(counts[192:]) for counts in of_colours):  # opaque, or not pale
        return False
    pixels, stride = np.asarray(image), 1 + max(image.size) // _MOST_LINES
    edges, opacity, darkest = [], 0, 0
    for lines in (pixels[::stride], pixels.swapaxes(0, 1)[::stride]):
        *colours, alpha = np.moveaxis(lines, -1, 0).astype(np.int32)
        planes = np.stack([alpha, *((255 - colour) * alpha // 255 for colour in colours)])
        edges.append(np.abs(np.diff(planes)).reshape(len(planes), -1))
        opacity, darkest = opacity + alpha.sum(), max(darkest, planes[1:].max())
    steps = np.hstack(edges)
    outline, shown = steps[0], steps[1:].max(0)  # the edges in the alpha channel, and those seen on white
    if darkest < 64:
        return bool(shown.sum() < outline.sum() / 4)
    white_outline, inside = outline[shown == 0].sum(), (shown - outline).clip(0).sum()
    is_strokes = opacity < outline.sum() * min(image.size) / 8  # their width is under an eighth of the side
    is_plain = inside < (white_outline / 4 if is_strokes else shown.sum() / 2)
    return bool(is_plain and white_outline > outline.sum() / 4)
