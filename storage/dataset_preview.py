"""What `data add` would store, found by doing the import in a temporary folder."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fsl_tui.core.datasets.catalogue import Entry
from fsl_tui.core.datasets.dataset import Dataset, ImageSet
from fsl_tui.core.datasets.importing import Progress, Report, import_found
from fsl_tui.core.datasets.readers import Hints, open_dataset
from fsl_tui.core.images.scale import PixelWishes
from fsl_tui.storage.dataset_store import check_size, least_images, provenance_of


@dataclass(frozen=True)
class Preview:
    dataset: Dataset
    images: ImageSet
    report: Report
    names: dict[str | None, list[str]]  # of the images that would be stored, by their label


@contextmanager
def preview(
    path: Path,
    hints: Hints,
    pixels: PixelWishes,
    entry: Entry | None,
    domain: str | None,
    image_size: int,
    min_images: int | None,
    progress: Progress,
) -> Iterator[Preview]:
    """The images can be read only inside the `with` block."""
    check_size(image_size)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = Path(temporary)
        progress("Listing files", 0, None)
        with open_dataset(path, hints) as found:
            least = least_images(found, entry, min_images)
            assembled, report = import_found(found, folder, image_size, least, entry, progress, pixels)
        provenance = provenance_of(found, entry, assembled.info, domain)
        dataset = Dataset(path.name, assembled.info, provenance, assembled.original_size)
        left_out = {left.name for left in report.left_out}
        names = defaultdict[str | None, list[str]](list)
        for item in found.items:
            if item.name not in left_out:
                names[item.label].append(item.name)
        yield Preview(dataset, ImageSet.open(folder), report, dict(names))
