"""Read a pack: an .npz file of `images`, `labels` and, if it has them, `class_names` and `split`."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from core.datasets.assemble import Sample
from core.datasets.pixels import from_array, standardise
from core.errors import InputError

MAX_UNPACKED_BYTES = 16 * 2**30
TEST_PARTS = {"test", "evaluation"}
TRAINING_PARTS = {"train", "val", "validation", "background"}


@dataclass(frozen=True)
class Pack:
    images: NDArray[np.uint8]
    labels: list[str]
    test_classes: set[str] | None

    def samples(self, size: int) -> Iterator[Sample]:
        for number, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            yield Sample(standardise(from_array(image), size), label, f"image {number}")


def read_pack(path: Path) -> Pack:
    try:
        arrays = _arrays(path, ("images", "labels", "class_names", "split"))
        images = _images(arrays["images"])
        labels, names = _labels(arrays["labels"], arrays.get("class_names"), len(images))
        return Pack(images, labels, _test_classes(arrays["split"], names) if "split" in arrays else None)
    except InputError as error:
        raise InputError(f"Can't read {path}: {error}") from None


def _arrays(path: Path, wanted: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if not {"images", "labels"} <= members.keys():
                found = ", ".join(list(members)[:8]) or "nothing"
                raise InputError(f"it needs the arrays 'images' and 'labels', and holds {found}.")
            if sum(member.file_size for member in members.values()) > MAX_UNPACKED_BYTES:
                raise InputError(f"it unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB, the limit.")
            return {
                name: np.lib.format.read_array(archive.open(members[name]), allow_pickle=False)
                for name in wanted
                if name in members
            }
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, MemoryError, RuntimeError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds pickled Python objects, which are never loaded. Save arrays of numbers or text."
            ) from None
        raise InputError(f"it isn't a whole .npz file ({error}). Save it again with numpy.savez.") from None


def _images(images: NDArray[Any]) -> NDArray[np.uint8]:
    if images.dtype != np.uint8:
        raise InputError(f"'images' is {images.dtype}. Scale it to 0-255 and save it as uint8.")
    if not (images.ndim == 3 or (images.ndim == 4 and images.shape[-1] in (1, 3))) or images.size == 0:
        raise InputError(
            f"'images' has the shape {images.shape}. It must be N x height x width, "
            "or N x height x width x 3, with at least one image."
        )
    return images


def _labels(labels: NDArray[Any], names: NDArray[Any] | None, n_images: int) -> tuple[list[str], list[str]]:
    """Each image's class name, and the class names in the order that `split` follows."""
    if labels.shape not in ((n_images,), (n_images, 1)):
        raise InputError(
            f"'labels' has the shape {labels.shape}. It needs one for each of {n_images} images."
        )
    labels = labels.ravel()
    if labels.dtype.kind == "f" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    if labels.dtype.kind in "US":
        return _text(labels), _text(np.unique(labels) if names is None else names)
    if labels.dtype.kind not in "iu" or labels.min() < 0:
        raise InputError("'labels' must hold class numbers from 0, or class names.")
    if names is None:
        return _text(labels), _text(np.unique(labels))
    known = _text(names)
    if labels.max() >= len(known):
        raise InputError(f"'labels' goes up to {labels.max()}, but 'class_names' has {len(known)} names.")
    if len(set(known)) < len(known):
        twice = next(name for name in known if known.count(name) > 1)
        raise InputError(f"'class_names' has {twice!r} twice. Give each class a name of its own.")
    return [known[label] for label in labels], known


def _test_classes(split: NDArray[Any], names: list[str]) -> set[str]:
    parts = [part.strip().casefold() for part in _text(split)]
    if len(parts) != len(names):
        raise InputError(f"'split' has {len(parts)} entries. It needs one for each of {len(names)} classes.")
    if unknown := set(parts) - TEST_PARTS - TRAINING_PARTS:
        raise InputError(f"'split' has the part {min(unknown)!r}. Use train, val and test.")
    test = {name for name, part in zip(names, parts, strict=True) if part in TEST_PARTS}
    if len(test) in (0, len(names)):
        raise InputError("'split' needs both training and test classes. Leave it out to have one drawn.")
    return test


def _text(values: NDArray[Any]) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.ravel().tolist()]
