"""Checkpoints, clusters and features: safetensors files that carry a checksum of their arrays."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fsl_tui.storage.files import atomic

Arrays = dict[str, NDArray[Any]]


def write(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    packed = {name: array.copy(order="C") for name, array in arrays.items()}
    with atomic(path) as partial:
        partial.write_bytes(save(packed, {"sha256": checksum(packed)}))


def read(path: Path) -> Arrays | None:
    """Return the file's arrays, or None if it is missing, cut off or changed."""
    if not path.is_file():
        return None
    try:
        with safe_open(path, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no dict)
            return arrays if file.metadata() == {"sha256": checksum(arrays)} else None
    except (FileNotFoundError, SafetensorError, TypeError, AttributeError):  # or a type that numpy lacks
        return None


def checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
