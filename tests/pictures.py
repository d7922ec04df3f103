"""Image files, and folders and archives of them, for the tests of importing."""

import io
import struct
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image, ImageCms

from fsl_tui.core.datasets.opening import open_dataset
from fsl_tui.core.datasets.readers.options import ReadOptions


def png(seed, size=(8, 8)):
    """A picture of noise. `seed` is a number or a text."""
    random = np.random.RandomState(zlib.crc32(ascii(seed).encode()))
    file = io.BytesIO()
    Image.fromarray(random.randint(0, 256, size[::-1], np.uint8)).save(file, "PNG")
    return file.getvalue()


def contents(files):
    """`files` is names, which each get a picture of their own, or a mapping of names to text or bytes."""
    files = files if isinstance(files, dict) else dict.fromkeys(files)
    return {
        name: png(name) if value is None else value.encode() if isinstance(value, str) else value
        for name, value in files.items()
    }


def write_tree(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in contents(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents(files).items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files, compression="gz", links=()):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, content in contents(files).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return file.getvalue()


def class_files(classes=3, per_class=4, prefix=""):
    return [f"{prefix}class{c:02}/{n}.png" for c in range(classes) for n in range(per_class)]


def read(path, **hints):
    with open_dataset(path, ReadOptions(**hints)) as found:
        return found


def labels(found):
    return {item.name: item.label for item in found.items}


def snapshot(folder):
    """Every file and folder below, but for the database's own."""
    paths = (path for path in folder.rglob("*") if not path.name.startswith(("results.db", "open.lock")))
    return {path: path.is_file() and path.read_bytes() for path in paths}


# Photos with a colour profile, and drawings on a transparent ground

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
