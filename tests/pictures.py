"""Make photos with a colour profile, and drawings on a transparent ground."""

import io
import struct

import numpy as np
from PIL import Image, ImageCms

_D50 = (0.9642, 1.0, 0.8249)


def _fixed(*numbers):
    return np.rint(np.multiply(numbers, 65536)).astype(">i4").tobytes()


def icc_profile(space, tags, kind=b"mntr", connection=b"XYZ "):
    """Build a profile of version 4: a header of 128 bytes, a table of tags, and their contents."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _fixed(*_D50)} | tags
    starts = np.cumsum([132 + 12 * len(tags), *map(len, tags.values())])
    table = [struct.pack(">4sII", name, at, len(tags[name])) for name, at in zip(tags, starts, strict=False)]
    layout = ">I4xB3x4s4s4s12x4s28x12s48xI"
    header = struct.pack(layout, starts[-1], 4, kind, space, connection, b"acsp", _fixed(*_D50), len(tags))
    return b"".join([header, *table, *tags.values()])


def curve(*parameters):
    """A gamma, or the five parameters of a curve with a straight start."""
    return struct.pack(">4s4xH2x", b"para", 0 if len(parameters) == 1 else 3) + _fixed(*parameters)


def rgb_profile(primaries, tone):
    """`primaries` has the XYZ of red, green and blue under D50."""
    tags = {}
    for colour, point in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags |= {colour + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*point), colour + b"TRC": tone}
    return icc_profile(b"RGB ", tags)


SRGB_CURVE = curve(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
P3_PRIMARIES = [(0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
DISPLAY_P3 = rgb_profile(P3_PRIMARIES, SRGB_CURVE)


def tagged(image, profile=DISPLAY_P3):
    """The same colours as an sRGB image has, in the values of another profile."""
    converted = ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), io.BytesIO(profile))
    converted.info["icc_profile"] = profile
    return converted


def drawing(alpha, colour="white"):
    """One colour, drawn on a transparent ground with this opacity."""
    image = Image.new("RGBA", alpha.shape[::-1], colour)
    image.putalpha(Image.fromarray(alpha))
    return image
