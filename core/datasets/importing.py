"""From the images that a reader found to a dataset folder, with an account of all that was left out.

These are left out:

- files that can't be read, or have no label or no image extension;
- further copies of an image, so that none is both support and query. Two images are the same if their pixels
  at 40 x 40 are;
- every copy of an image that has two labels.

Flipped, turned and otherwise altered versions of an image stay, and are noted, so that a test episode takes
at most one of them.

The summary of `data add` and `data show` names ten of each kind, and `data show NAME --left-out` lists all.
The summary also gives the classes, the split, the feasible ways and shots, and any overlap with other
datasets. It warns when most stored images vary by 16 or less of 255.

Images are decoded on all cores and streamed to disk. A script that calls this needs no `if __name__ ==
"__main__"`. An import that fails or is interrupted leaves the workspace as it was. One that is killed leaves
a hidden folder, which the next import clears.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fsl_tui.core.datasets.assemble import Assembled, Sample, assemble
from fsl_tui.core.datasets.catalogue import PAPERS_MIN_IMAGES, CatalogueEntry
from fsl_tui.core.datasets.dataset import INFO_FILE, Dataset, DatasetInfo, ImageSet, Provenance
from fsl_tui.core.datasets.decoding import Decoded, decode
from fsl_tui.core.datasets.items import UNREADABLE, ImageListing, Item, Layout, LeftOut, as_text, find_scale
from fsl_tui.core.datasets.versions import info_with_versions
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Progress
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.scale import DETECT_SCALE, PixelScale, ScaleOptions
from fsl_tui.core.images.scale_warnings import ScaleWarnings
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.base import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE, Spec

_NARROW_RANGE = 16  # of 255
_SAMPLED_IMAGES = 500


class ImportReport(Spec):
    """How a dataset was read. It is stored beside the images."""

    layout: str
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass
class _Pass:
    """What one pass over the images has met."""

    unreadable: list[LeftOut] = field(default_factory=list)
    warnings: ScaleWarnings = field(default_factory=ScaleWarnings)
    corrected: bool = False


def import_listing(
    listing: ImageListing,
    folder: Path,
    size: int,
    min_images: int | None,
    entry: CatalogueEntry | None,
    progress: Progress,
    pixels: ScaleOptions = DETECT_SCALE,
    stored: str | None = None,
) -> tuple[Assembled, ImportReport]:
    """Write the dataset into `folder`. `entry` supplies the published split if the files have none.

    `stored` is the content hash of a dataset that this import may repeat. If that was read before colours
    were corrected, it is read that way again, so that it is mended and keeps its results.
    """
    if listing.question:
        raise InputError(listing.question)
    if min_images is None:
        min_images = PAPERS_MIN_IMAGES if entry and listing.layout is Layout.PAGES else 1
    left_out, notes = list(listing.left_out), list(map(as_text, listing.notes))
    items = _drop_small_classes(listing.items, min_images, left_out, notes)
    test_classes = listing.test_classes
    if test_classes is None and entry:
        test_classes = entry.published_split({item.label for item in items if item.label})
    scale, scale_notes = find_scale(items, pixels)

    def write(scale: PixelScale, into: Path) -> tuple[Assembled, _Pass]:
        outcome = _Pass()
        with closing(decode(items, size, scale)) as pictures:
            return assemble(_samples(items, pictures, outcome, progress), into, size, test_classes), outcome

    assembled, outcome = write(scale, folder)
    if outcome.corrected and stored not in (None, assembled.info.content):
        with TemporaryDirectory(dir=folder) as second, suppress(InputError):  # all of them may be blank
            uncorrected = write(scale.model_copy(update={"viewed": False}), Path(second))
            if uncorrected[0].info.content == stored:
                assembled, outcome = uncorrected
                for file in list(Path(second).iterdir()):
                    file.replace(folder / file.name)
    notes += [*scale_notes, *outcome.warnings.notes()]
    left_out += [*outcome.unreadable, *assembled.dropped]
    data = ImageSet.open(folder)
    info = info_with_versions(
        data, assembled.names, lambda done: progress("Looking for versions", done, len(data.labels))
    )
    (folder / INFO_FILE).write_text(info.model_dump_json(), encoding="utf-8")
    assembled = replace(assembled, info=info)
    if _is_almost_uniform(data):
        notes.append(
            f"The stored images are almost uniform: most vary by {_NARROW_RANGE} or less of 255. "
            "--pixel-range stretches a narrow range of values."
        )
    return assembled, ImportReport(
        layout=as_text(listing.description), left_out=tuple(left_out), notes=tuple(notes)
    )


def provenance_of(
    listing: ImageListing,
    entry: CatalogueEntry | None,
    info: DatasetInfo,
    domain: str | None,
    before: Dataset | None = None,
) -> Provenance:
    """Return a new dataset's provenance. It keeps the domain of the one `before` it, unless one is given."""
    provenance = entry.provenance if entry else Provenance()
    domain = (domain or "").strip() or (before.provenance.domain if before else None) or provenance.domain
    held_out = _validation_classes(listing, entry, info)
    return provenance.model_copy(update={"domain": domain, "validation_classes": held_out})


def check_image_size(size: int) -> None:
    if not MIN_IMAGE_SIZE <= size <= MAX_IMAGE_SIZE:
        raise InputError(f"--image-size {size} is impossible: use {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}.")


def _validation_classes(
    listing: ImageListing, entry: CatalogueEntry | None, info: DatasetInfo
) -> tuple[str, ...]:
    """Return the files' validation classes or, with the published test classes, the published ones."""
    test = {info.class_names[number] for number in info.test_classes or ()}
    published = entry.validation_classes if entry and test and test <= entry.test_classes else ()
    return tuple(name for name in info.class_names if name in (listing.validation_classes or published))


def _is_almost_uniform(data: ImageSet) -> bool:
    """Tell whether most images hardly vary. They are in fingerprint order, so the first are a fair sample."""
    ranges = np.ptp(data.images[:_SAMPLED_IMAGES], axis=(1, 2)).max(axis=1)
    return bool((ranges <= _NARROW_RANGE).mean() > 0.5)


def _drop_small_classes(
    items: list[Item], least: int, left_out: list[LeftOut], notes: list[str]
) -> list[Item]:
    sizes = Counter(item.label for item in items)
    small = {label for label, size in sizes.items() if label is not None and size < least}
    if small and len(small) == len(sizes):
        raise InputError(
            f"Nothing to add: classes under {least:,} images are dropped, and the largest has "
            f"{max(sizes.values()):,}. --min-images 1 keeps them all."
        )
    if small:
        notes.append(
            f"Dropped {count(len(small), 'class')} of under {least:,} images. --min-images sets that."
        )
    reason = f"class of under {least:,} images"
    left_out += [LeftOut(item.name, reason, item.label) for item in items if item.label in small]
    return [item for item in items if item.label not in small]


def _samples(
    items: list[Item], pictures: Iterable[Decoded], outcome: _Pass, progress: Progress
) -> Iterator[Sample]:
    failed = outcome.unreadable
    for done, (item, picture) in enumerate(zip(items, pictures, strict=True)):
        if done % 32 == 0:
            progress("Reading images", done, len(items))
        if isinstance(picture, UnreadableImage):
            failed.append(LeftOut(item.name, UNREADABLE, picture.cause))
        else:
            outcome.warnings.add(item.name, picture.warning)
            outcome.corrected |= picture.corrected
            yield Sample(picture, item.label, item.name)
    if len(failed) == len(items):
        first = f" {failed[0].name}: {failed[0].detail}." if failed else ""
        raise InputError(f"Nothing to add: no image can be used.{first}")
    progress("Storing", 0, None)
