"""Turn a stream of labelled pictures into a dataset folder, holding no pixels in memory."""

import hashlib
import json
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.datasets.dataset import (
    FINGERPRINTS_FILE,
    IMAGES_FILE,
    INFO_FILE,
    LABELS_FILE,
    NO_LABEL,
    DatasetInfo,
    ImageSet,
)
from fsl_tui.core.datasets.items import TWO_LABELS, LeftOut
from fsl_tui.core.datasets.larger import write_view
from fsl_tui.core.errors import InputError
from fsl_tui.core.hashing import short_hash
from fsl_tui.core.images.imagefile import as_image
from fsl_tui.core.images.pixels import StandardImage, standardise


@dataclass(frozen=True)
class Sample:
    picture: StandardImage
    label: str | None
    name: str  # how a message points the user to this image


@dataclass(frozen=True)
class Pack:
    """Labelled images in one array, as an .npz file or a built-in dataset has them."""

    images: NDArray[Any]
    labels: list[str]
    test_classes: set[str] | None
    validation_classes: set[str] = field(default_factory=set)

    def samples(self, size: int) -> Iterator[Sample]:
        for number, (image, label) in enumerate(zip(self.images, self.labels, strict=True)):
            yield Sample(standardise(as_image(image), size), label, f"image {number}")


@dataclass(frozen=True)
class Assembled:
    """A dataset that has been written, with the images that were dropped on the way."""

    info: DatasetInfo
    original_size: int
    dropped: Sequence[LeftOut]
    names: Sequence[str] = field(repr=False)  # of the stored images, in their order


@dataclass(slots=True)
class _Spooled:
    offset: int
    channels: int
    name: str
    label: str | None
    larger: int  # the length of its second view, which follows its pixels
    other_labels: tuple[str | None, ...] = field(default=())


def assemble(
    samples: Iterable[Sample], folder: Path, size: int, test_classes: Collection[str] | None = None
) -> Assembled:
    """Write the dataset into `folder`. The order of `samples` has no effect on what is written."""
    seen: dict[int, _Spooled] = {}
    repeats: list[tuple[str, int]] = []
    original_size = 0
    with tempfile.TemporaryFile(dir=folder) as spool:
        for sample in samples:
            picture = sample.picture
            original_size = max(original_size, picture.original_size)
            first = seen.get(picture.fingerprint)
            if first is None:
                channels = picture.pixels.shape[-1]
                seen[picture.fingerprint] = _Spooled(
                    spool.tell(), channels, sample.name, sample.label, len(picture.larger)
                )
                spool.write(picture.pixels.tobytes() + picture.larger)
                continue
            repeats.append((sample.name, picture.fingerprint))
            if sample.label != first.label and sample.label not in first.other_labels:
                first.other_labels += (sample.label,)
        kept = {
            fingerprint: seen[fingerprint]
            for fingerprint in sorted(seen)
            if not seen[fingerprint].other_labels
        }
        if not kept:
            cause = "every image is there under two labels" if seen else "there is no image"
            raise InputError(f"Nothing to add: {cause}.")
        pixels_hash = _write_images(spool, kept.values(), folder / IMAGES_FILE, size)
        if original_size > size and all(image.larger for image in kept.values()):
            write_view(folder, (_read_larger(spool, image, size) for image in kept.values()))
    info = _write_classes(kept, test_classes, pixels_hash, folder, size)
    names = [image.name for image in kept.values()]
    return Assembled(info, original_size, _list_dropped(seen, repeats), names)


def _list_dropped(seen: dict[int, _Spooled], repeats: list[tuple[str, int]]) -> list[LeftOut]:
    """List the images that aren't stored.

    A further copy is dropped, so that no image is both support and query. If the copies have different
    labels, all are dropped, since none of the labels can be trusted.
    """
    duplicates, disputed = [], set()
    for name, fingerprint in repeats:
        first = seen[fingerprint]
        if first.other_labels:
            labels = " and ".join(sorted(map(str, (first.label, *first.other_labels))))
            disputed |= {(first.name, first.name, labels), (first.name, name, labels)}
        else:
            duplicates.append(LeftOut(name, "exact duplicate", f"the same as {first.name}"))
    return duplicates + [LeftOut(name, TWO_LABELS, labels) for _, name, labels in sorted(disputed)]


def _write_images(spool: IO[bytes], images: Collection[_Spooled], path: Path, size: int) -> bytes:
    channels = max(image.channels for image in images)
    shape = (len(images), size, size, channels)
    digest = hashlib.sha256(repr(shape).encode())
    with path.open("wb") as out:
        np.lib.format.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for image in images:
            spool.seek(image.offset)
            pixels = spool.read(size * size * image.channels)
            if image.channels < channels:
                pixels = np.frombuffer(pixels, np.uint8).repeat(channels).tobytes()
            digest.update(pixels)
            out.write(pixels)
    return digest.digest()


def _read_larger(spool: IO[bytes], image: _Spooled, size: int) -> bytes:
    spool.seek(image.offset + size * size * image.channels)
    return spool.read(image.larger)


def _write_classes(
    kept: dict[int, _Spooled],
    test_classes: Collection[str] | None,
    pixels_hash: bytes,
    folder: Path,
    size: int,
) -> DatasetInfo:
    names = sorted({image.label for image in kept.values() if image.label is not None})
    numbers: dict[str | None, int] = {None: NO_LABEL} | {name: n for n, name in enumerate(names)}
    labels = np.array([numbers[image.label] for image in kept.values()], dtype="<i4")
    test = None if test_classes is None else tuple(n for n, name in enumerate(names) if name in test_classes)
    info = DatasetInfo(
        content=_content_hash(pixels_hash, labels, names, test),
        n_images=len(labels),
        image_size=size,
        class_names=tuple(names),
        class_sizes=tuple(np.bincount(labels[labels != NO_LABEL], minlength=len(names)).tolist()),
        test_classes=test,
    )
    np.save(folder / LABELS_FILE, labels)
    np.save(folder / FINGERPRINTS_FILE, np.fromiter(kept, dtype="<u8"))
    (folder / INFO_FILE).write_text(info.model_dump_json(), encoding="utf-8")
    return info


def content_of(data: ImageSet) -> str:
    """Return the content hash of what is on the disk now."""
    pixels = hashlib.sha256(repr(data.images.shape).encode())
    pixels.update(data.images.data)
    return _content_hash(pixels.digest(), data.labels, data.info.class_names, data.info.test_classes)


def _content_hash(
    pixels_hash: bytes, labels: np.ndarray, names: Sequence[str], test: Sequence[int] | None
) -> str:
    return short_hash(pixels_hash + labels.tobytes() + json.dumps([names, test]).encode())
