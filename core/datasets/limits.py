"""How much an import takes on. Each limit is checked before the work that it guards.

- An image may have 175 million pixels, 1,000 channels, and 700 million values in all. A file with more pixels
  is left out and reported, without being decoded.
- A dataset may have 2,000,000 images or files, in folders up to 250 deep.
- A JSON or XML file of labels may have 256 MiB.
- An archive or `.npz` file may unpack to 64 GiB, if the disk has room.
"""

import shutil
from pathlib import Path

from fsl_tui.core import quantities
from fsl_tui.core.errors import InputError

# The limits of one image are in core/images.
MAX_IMAGES = 2_000_000
MAX_UNPACKED_BYTES = 64 * 2**30


def check_count(images: int) -> None:
    if images > MAX_IMAGES:
        raise InputError(f"it holds over {MAX_IMAGES:,} images or files, the limit. Add a part of it.")


def check_unpacked(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES / 2**30:g} GiB, the limit.")


def check_room(size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"it needs {quantities.size(size)} to unpack, and the disk has {quantities.size(free)} free. "
            "Make room, then run this again."
        )
