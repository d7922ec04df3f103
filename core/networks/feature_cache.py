"""The workspace's cache of features, for studies, `recommend` and the classifier. It needs no database.

An entry is a few named arrays, in the file KEY/NAME. The key is a hash of what computed them, and the name is
a hash of the image or the text. There are no locks: a file may vanish or be damaged at any time, and whoever
misses it computes it again. A file's modification time is that of its last use.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BufferedRandom
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

from fsl_tui.core.hashing import short_hash

# The 100,000 images that `suggest` takes need 1.7 GB at the best quality, and the largest `fit` 0.6 GB.
LIMIT_BYTES = 3_000_000_000
_HEADROOM = 0.1  # of the limit. The files are listed only after that much has been written
_CLOCK_TICK = 2.0  # seconds, of the coarsest file systems
_DIGITS = 32  # of a hash
_HASH = re.compile(rf"[0-9a-f]{{{_DIGITS}}}")


def cache_name(content: bytes | str) -> str:
    """Return the hash that stands for an image, a text or a network in the cache."""
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return short_hash(encoded, _DIGITS)


class FeatureCache:
    """A folder of entries, whose size `trim` keeps near LIMIT_BYTES."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tally = folder / "tally"  # a byte for each kilobyte that any command wrote since the last trim
        self._opened = time.time() - _CLOCK_TICK

    def read(self, key: str, name: str) -> dict[str, NDArray[Any]] | None:
        """Return an entry's arrays, or None if it is missing or damaged."""
        path, content = self._folder / key[:_DIGITS] / name, b""
        with suppress(OSError):
            content = path.read_bytes()
            os.utime(path)
        arrays, checksum = content[:-_DIGITS], content[-_DIGITS:]
        return load(arrays) if checksum == cache_name(arrays).encode() else None

    def write(self, key: str, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Write an entry. It ends in a hash of the rest, so one that is half written counts as missing."""
        content = save({label: np.ascontiguousarray(values) for label, values in arrays.items()})
        with suppress(OSError):  # a cache that can't be written costs only time
            (path := self._folder / key[:_DIGITS] / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content + cache_name(content).encode())
            # The tally isn't created here: without one, the next trim counts the files.
            with os.fdopen(os.open(self._tally, os.O_WRONLY | os.O_APPEND), "wb") as tally:
                tally.write(bytes(1 + len(content) // 1000))

    def temporary_file(self) -> BufferedRandom:
        """Return a file without a name. It is here if it can be, since /tmp may be held in memory."""
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            return TemporaryFile(dir=self._folder)
        return TemporaryFile()

    def trim(self) -> None:
        """Remove the least recently used files that exceed the limit, but none used since this was opened."""
        with suppress(OSError):
            if self._tally.exists() and self._tally.stat().st_size * 1000 < LIMIT_BYTES * _HEADROOM:
                return
            self._tally.write_bytes(b"")
            total = 0
            for used, size, path in sorted(self._files(), reverse=True):
                total += size
                if total > LIMIT_BYTES * (1 - _HEADROOM) and used < self._opened:
                    with suppress(OSError):
                        Path(path).unlink()

    def size(self) -> int:
        """Return the bytes of all entries."""
        return sum(size for _, size, _ in self._files())

    def clear(self) -> None:
        """Remove all entries, and leave any other file in the folder alone."""
        for folder in self._folders():
            shutil.rmtree(folder, ignore_errors=True)
        self._tally.unlink(missing_ok=True)

    def _folders(self) -> list[Path]:
        return [path for path in self._folder.glob("*") if _HASH.fullmatch(path.name)]

    def _files(self) -> Iterator[tuple[float, int, str]]:
        """Yield each file's time of last use, size and path."""
        for folder in self._folders():
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        yield status.st_mtime, status.st_size, entry.path
