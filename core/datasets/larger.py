"""A dataset's second view: its images at up to the size that published networks take.

It lies beside the stored images, in their order, and is no part of the dataset's content hash. So every
network meets the same episodes, and a dataset can gain the view later.

`data add` and `data get` keep it when the originals are larger than the stored size. An image keeps its
shape. It is kept without loss if its longer side is at most 1,024 pixels, and either its shorter side is at
most 256 or its file is under 64 kB. Any other is reduced to those sides and stored as JPEG of quality 90. So
a network that takes more than 256 pixels may get enlarged images.
"""

import hashlib
import io
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from PIL import Image

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.imagefile import read_image
from fsl_tui.core.images.pixels import from_array

LARGER_FILE = "larger.zip"
# Most networks bring the shorter side to 256 pixels or fewer, and then take the middle.
SHORTER_SIDE, LONGER_SIDE = 256, 1024
_JPEG_QUALITY = 90
_SMALL_FILE = 64_000  # bytes. Reducing such a file would lose detail, and save little
_TINY = 8192  # bytes. Compressing so few would triple the time of an import
_DIGITS = 32  # of the view's hash, which is the archive's comment and so ends the file
_DAMAGE = (OSError, BadZipFile, KeyError, EOFError, ValueError, NotImplementedError)


def encoded(image: Image.Image, stored_size: int, file: str | None = None) -> bytes:
    """Encode an image for the view: without loss if it is small, else reduced and as JPEG.

    `file` holds just this image, and is taken as it is if it is small.
    """
    out = io.BytesIO()
    scale = min(SHORTER_SIDE / min(image.size), LONGER_SIDE / max(image.size))
    raw = image.width * image.height * len(image.mode)
    most_bytes = raw if scale >= 1 else _SMALL_FILE
    if file and max(image.size) <= LONGER_SIDE and Path(file).stat().st_size < most_bytes:
        return Path(file).read_bytes()
    if scale < 1:
        width, height = (max(1, round(side * scale)) for side in image.size)
        reduced = image.resize((width, height), Image.Resampling.HAMMING, reducing_gap=2.0)
        reduced.save(out, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    elif raw <= _TINY or max(image.size) <= stored_size:  # in the second case, most likely no view is written
        image.save(out, "PPM")
    else:
        image.save(out, "PNG", compress_level=1)
    return out.getvalue()


def write_view(folder: Path, images: Iterable[bytes]) -> None:
    digest = hashlib.sha256()
    with ZipFile(folder / LARGER_FILE, "w") as archive:
        for number, image in enumerate(images):
            archive.writestr(ZipInfo(str(number)), image)
            digest.update(image)
        archive.comment = digest.hexdigest()[:_DIGITS].encode()


def view_hash(folder: Path) -> str | None:
    """Return the view's hash, or None without a view. This doesn't read the archive's long index."""
    try:
        with (folder / LARGER_FILE).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _DIGITS))
            ending = file.read()
    except FileNotFoundError:
        return None
    if len(ending) < _DIGITS or ending.strip(b"0123456789abcdef"):
        raise _lost(folder)
    return ending.decode()


def is_damaged(folder: Path) -> bool:
    """Tell whether the view differs from its hash. This reads every image's bytes."""
    if not (folder / LARGER_FILE).exists():
        return False
    digest = hashlib.sha256()
    try:
        with ZipFile(folder / LARGER_FILE) as archive:
            for number in range(len(archive.filelist)):
                digest.update(archive.read(str(number)))
            return archive.comment != digest.hexdigest()[:_DIGITS].encode()
    except _DAMAGE:
        return True


@contextmanager
def open_view(folder: Path, wanted_hash: str) -> Iterator[Callable[[int], Image.Image]]:
    """Open the view, and yield a function from an image's number to the image, in mode L or RGB."""

    def picture(number: int) -> Image.Image:
        try:
            return read_image(io.BytesIO(archive.read(str(number))))
        except _DAMAGE:
            raise _lost(folder) from None

    try:
        archive = ZipFile(folder / LARGER_FILE)
    except _DAMAGE:
        raise _lost(folder) from None
    with archive:
        if archive.comment != wanted_hash.encode():
            raise _lost(folder)
        yield picture


def pictures_of(data: ImageSet, folder: Path, view: str | None) -> Callable[[int], Image.Image]:
    """Return a function from an image's number to the image: in the view with this hash, or else as stored.

    The view stays open for as long as the function lives.
    """
    opened = ExitStack()
    larger = opened.enter_context(open_view(folder, view)) if view else None

    def picture(number: int) -> Image.Image:
        return larger(number) if larger else from_array(data.images[number])

    weakref.finalize(picture, opened.close)
    return picture


def _lost(folder: Path) -> JobError:
    return JobError(
        f"The dataset's larger images, {folder / LARGER_FILE}, are missing, damaged or replaced. Repeat its "
        "`fsl-tui data add` command, or `data get` with --replace, then queue the study again."
    )
