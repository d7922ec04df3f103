"""The files in which the classifier caches features, and the bound on their size.

There are no locks. A file may vanish at any time, and whoever misses it computes it again.
"""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The 100,000 images that `suggest` takes need 1.7 GB at the best quality, and the largest `fit` 0.6 GB.
LIMIT_BYTES = 3_000_000_000
_HEADROOM = 0.1  # of the limit. The files are listed only after that much has been written
_CLOCK_TICK = 2.0  # seconds, of the coarsest file systems
_OWN_NAME = re.compile(r"[0-9a-f]{32}")


class FeatureCache:
    """A folder of FOLDER/FILE, both named by hashes. A file's modification time is that of its last use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tally = folder / "tally"  # a byte for each kilobyte that any command wrote since the last trim
        self._opened = time.time() - _CLOCK_TICK

    def read(self, name: str) -> bytes:
        """Return the file's content, or nothing if it is missing."""
        content = b""
        with suppress(OSError):
            content = (path := self._folder / name).read_bytes()
            os.utime(path)
        return content

    def write(self, name: str, content: bytes) -> None:
        with suppress(OSError):  # a cache that can't be written costs only time
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            # It isn't created here: without a tally, the next trim counts the files.
            with os.fdopen(os.open(self._tally, os.O_WRONLY | os.O_APPEND), "wb") as tally:
                tally.write(bytes(1 + len(content) // 1000))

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
        return sum(size for _, size, _ in self._files())

    def clear(self) -> None:
        for folder in self._folders():
            shutil.rmtree(folder, ignore_errors=True)
        self._tally.unlink(missing_ok=True)

    def _folders(self) -> list[Path]:
        return [path for path in self._folder.glob("*") if _OWN_NAME.fullmatch(path.name)]

    def _files(self) -> Iterator[tuple[float, int, str]]:
        """Yield each file's time of last use, size and path."""
        for folder in self._folders():
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        yield (found := entry.stat()).st_mtime, found.st_size, entry.path
