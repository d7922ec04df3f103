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
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fsl_tui.core.datasets.assemble import Assembled, Sample, assemble
from fsl_tui.core.datasets.catalogue import Entry
from fsl_tui.core.datasets.dataset import INFO_FILE, ImageSet
from fsl_tui.core.datasets.decoding import Decoded, decode
from fsl_tui.core.datasets.items import UNREADABLE, Found, Item, LeftOut, as_text
from fsl_tui.core.datasets.stored_versions import searched
from fsl_tui.core.errors import InputError
from fsl_tui.core.images.doubts import Doubts
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.scale import NO_WISHES, PixelWishes, Scale
from fsl_tui.core.images.survey import find_scale
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.base import Spec

DUPLICATE, TWO_LABELS = "exact duplicate", "more than one label"
_NARROW_RANGE = 16  # of 255
_SAMPLED_IMAGES = 500

Progress = Callable[[str, int, int | None], None]  # what is going on, how much is done, and of how much


def unwatched(step: str, done: int, total: int | None) -> None:
    """The Progress of a caller that shows none."""


class Report(Spec):
    layout: str
    left_out: tuple[LeftOut, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass
class _Noticed:
    """What one reading of the images met."""

    unreadable: list[LeftOut] = field(default_factory=list)
    doubts: Doubts = field(default_factory=Doubts)
    corrected: bool = False


def import_found(
    found: Found,
    folder: Path,
    size: int,
    min_images: int,
    entry: Entry | None,
    progress: Progress,
    pixels: PixelWishes = NO_WISHES,
    stored: str | None = None,
) -> tuple[Assembled, Report]:
    """Write the dataset into `folder`. `entry` supplies the published split if the files have none.

    `stored` is the content hash of a dataset that this import may repeat. If that was read before colours
    were corrected, it is read that way again, so that it is mended and keeps its results.
    """
    left_out, notes = list(found.left_out), list(map(as_text, found.notes))
    items = _of_large_classes(found.items, min_images, left_out, notes)
    test_classes = found.test_classes
    if test_classes is None and entry:
        test_classes = entry.published_split({item.label for item in items if item.label})
    scale, of_scale = find_scale(items, pixels)

    def write(scale: Scale, into: Path) -> tuple[Assembled, _Noticed]:
        noticed = _Noticed()
        with closing(decode(items, size, into, scale)) as pictures:
            return assemble(_samples(items, pictures, noticed, progress), into, size, test_classes), noticed

    assembled, noticed = write(scale, folder)
    if noticed.corrected and stored not in (None, assembled.info.content):
        with TemporaryDirectory(dir=folder) as second, suppress(InputError):  # all of them may be blank
            uncorrected = write(scale.model_copy(update={"viewed": False}), Path(second))
            if uncorrected[0].info.content == stored:
                assembled, noticed = uncorrected
                for file in list(Path(second).iterdir()):
                    file.replace(folder / file.name)
    notes += [*of_scale, *noticed.doubts.notes()]
    left_out += noticed.unreadable
    left_out += [LeftOut(name, DUPLICATE, f"the same as {first}") for name, first in assembled.copies]
    left_out += [LeftOut(name, TWO_LABELS, " and ".join(c.labels)) for name, c in assembled.disputed]
    data = ImageSet.open(folder)
    info = searched(
        data, assembled.names, lambda done: progress("Looking for versions", done, len(data.labels))
    )
    (folder / INFO_FILE).write_text(info.model_dump_json(), encoding="utf-8")
    assembled = replace(assembled, info=info)
    if _almost_uniform(data):
        notes.append(
            f"The stored images are almost uniform: most vary by {_NARROW_RANGE} or less of 255. "
            "--pixel-range stretches a narrow range of values."
        )
    return assembled, Report(layout=as_text(found.description), left_out=tuple(left_out), notes=tuple(notes))


def _almost_uniform(data: ImageSet) -> bool:
    """The images are in the order of their fingerprints, so the first are a fair sample."""
    ranges = np.ptp(data.images[:_SAMPLED_IMAGES], axis=(1, 2)).max(axis=1)
    return bool((ranges <= _NARROW_RANGE).mean() > 0.5)


def _of_large_classes(items: list[Item], least: int, left_out: list[LeftOut], notes: list[str]) -> list[Item]:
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
    items: list[Item], pictures: Iterable[Decoded], noticed: _Noticed, progress: Progress
) -> Iterator[Sample]:
    failed = noticed.unreadable
    for done, (item, picture) in enumerate(zip(items, pictures, strict=True)):
        if done % 32 == 0:
            progress("Reading images", done, len(items))
        if isinstance(picture, UnreadableImage):
            failed.append(LeftOut(item.name, UNREADABLE, picture.cause))
        else:
            noticed.doubts.add(item.name, picture.doubt)
            noticed.corrected |= picture.corrected
            yield Sample(picture, item.label, item.name)
    if len(failed) == len(items):
        first = f" {failed[0].name}: {failed[0].detail}." if failed else ""
        raise InputError(f"Nothing to add: no image can be used.{first}")
    progress("Storing", 0, None)
