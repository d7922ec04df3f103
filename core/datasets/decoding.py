"""Decode and resize images on every core, in order, with a few batches in memory at a time."""

import pickle
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from fsl_tui.core.datasets import larger
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.datasets.process_pool import process_pool
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.doubts import CORRECTED, SCALED, doubt_of
from fsl_tui.core.images.imagefile import UNSCALED, UnreadableImage
from fsl_tui.core.images.pixels import Picture, standardise
from fsl_tui.core.images.scale import Scale

# Small images spend their time in Python, so threads would use one core. But below this many, starting
# processes takes longer than it saves.
FEWEST_FOR_HELPERS = 5000
_LARGEST_BATCH, _MOST_BOXES_A_BATCH = 128, 2048

Decoded = Picture | UnreadableImage


def cores() -> int:
    from joblib import cpu_count  # a tenth of a second, which most commands needn't pay

    return int(cpu_count())


def decode(
    items: Sequence[Item], size: int, scratch: Path, scale: Scale = UNSCALED
) -> Generator[Decoded, None, None]:
    """Each item's picture at `size`, or why it has none. Closing the generator ends the helpers."""
    workers = cores()
    start = process_pool if workers > 1 and len(items) >= FEWEST_FOR_HELPERS else ThreadPoolExecutor
    batches = _batches(items, min(_LARGEST_BATCH, 1 + len(items) // (32 * workers)))
    under_way: deque[Future[str]] = deque()
    done = given = 0
    with TemporaryDirectory(dir=scratch) as folder, start(workers) as pool:
        try:
            while done < len(items):
                for batch in islice(batches, 2 * workers + 1 - len(under_way)):
                    given += len(batch)
                    under_way.append(pool.submit(_decode_batch, batch, size, scale, Path(folder, str(given))))
                decoded = _collect(Path(folder, under_way.popleft().result()))
                done += len(decoded)
                yield from decoded
        except BrokenExecutor:
            raise JobError(
                f"A process ended while it read the images from {items[done].name} to "
                f"{items[given - 1].name}, as happens when memory runs out. Nothing was added."
            ) from None


def _batches(items: Sequence[Item], length: int) -> Iterator[list[Item]]:
    """The boxes of a page stay together, so that it is decoded once."""
    batch: list[Item] = []
    for item in items:
        same_page = batch and item.box and item.content == batch[-1].content
        if len(batch) >= (_MOST_BOXES_A_BATCH if same_page else length):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _decode_batch(batch: list[Item], size: int, scale: Scale, file: Path) -> str:
    """The pictures travel in a file, since they are too long a result for `process_pool`."""
    decoded = [
        image if isinstance(image, UnreadableImage) else _picture(item, image, size)
        for item, image in zip(batch, load_each(batch, scale), strict=True)
    ]
    file.write_bytes(pickle.dumps(decoded))
    return file.name


def _picture(item: Item, image: Image.Image, size: int) -> Picture:
    whole_file = item.content if isinstance(item.content, str) and item.box is None else None
    corrected = CORRECTED in image.info
    # The second view is read as it is stored, so it can't keep a file that needs a scale or a correction.
    view = larger.encoded(image, size, None if corrected or SCALED in image.info else whole_file)
    return replace(standardise(image, size), larger=view, doubt=doubt_of(image), corrected=corrected)


def _collect(file: Path) -> list[Decoded]:
    decoded: list[Decoded] = pickle.loads(file.read_bytes())
    file.unlink()
    return decoded
