"""The two forms of SHA-256 that names and checksums are made of."""

import hashlib
from pathlib import Path


def short_hash(content: str | bytes, length: int = 32) -> str:
    """Return the first `length` hexadecimal digits of the SHA-256. Text is encoded as UTF-8."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:length]


def file_sha256(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal, without holding the file in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
