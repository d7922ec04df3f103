"""Decode and resize images on every core, in order, with a few batches in memory at a time."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle
from queue import SimpleQueue
from typing import Any

from PIL import Image

from fsl_tui.core.datasets import larger
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import JobError
from fsl_tui.core.images.imagefile import UNSCALED, UnreadableImage
from fsl_tui.core.images.pixels import StandardImage, standardise
from fsl_tui.core.images.rendering import CORRECTED, SCALED
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.images.scale_warnings import warning_of
from fsl_tui.core.processes import ChildProcess, Exited, ParentLink, Printed, python_command, usable_cores

# Small images spend three quarters of their time in Python, so threads would use little more than one core.
# But below this many images, starting helper processes takes longer than it saves.
FEWEST_FOR_HELPERS = 5000
_LARGEST_BATCH, _MOST_BOXES_A_BATCH = 128, 2048
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Decoded = StandardImage | UnreadableImage
Pending = Callable[[], list[Decoded]]  # waits for a batch's images
Submit = Callable[[list[Item]], Pending]


def decode(items: Sequence[Item], size: int, scale: PixelScale = UNSCALED) -> Generator[Decoded, None, None]:
    """Yield each item's image at `size`, or why it has none. Closing the generator ends the helpers."""
    workers = usable_cores()
    start = _start_helpers if workers > 1 and len(items) >= FEWEST_FOR_HELPERS else _start_threads
    under_way = deque[Pending]()
    with start(workers, size, scale) as submit:
        for batch in _batches(items, min(_LARGEST_BATCH, 1 + len(items) // (32 * workers))):
            under_way.append(submit(batch))
            if len(under_way) > 2 * workers:
                yield from under_way.popleft()()
        for pending in under_way:
            yield from pending()


def _batches(items: Sequence[Item], length: int) -> Iterator[list[Item]]:
    """Yield the items in batches. The boxes of a page stay together, so that it is decoded once."""
    batch: list[Item] = []
    for item in items:
        same_page = batch and item.box and item.content == batch[-1].content
        if len(batch) >= (_MOST_BOXES_A_BATCH if same_page else length):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _decode_batch(batch: list[Item], size: int, scale: PixelScale) -> list[Decoded]:
    return [
        image if isinstance(image, UnreadableImage) else _standardise(item, image, size)
        for item, image in zip(batch, load_each(batch, scale), strict=True)
    ]


def _standardise(item: Item, image: Image.Image, size: int) -> StandardImage:
    whole_file = item.content if isinstance(item.content, str) and item.box is None else None
    corrected = CORRECTED in image.info
    # The second view is read as it is stored, so it can't keep a file that needs a scale or a correction.
    view = larger.encoded(image, size, None if corrected or SCALED in image.info else whole_file)
    return replace(standardise(image, size), larger=view, warning=warning_of(image), corrected=corrected)


@contextmanager
def _start_threads(workers: int, size: int, scale: PixelScale) -> Iterator[Submit]:
    with ThreadPoolExecutor(workers) as pool:
        yield lambda batch: pool.submit(_decode_batch, batch, size, scale).result


@contextmanager
def _start_helpers(workers: int, size: int, scale: PixelScale) -> Iterator[Submit]:
    """Start processes that take the batches in turn. They end with this process, even if it is killed."""

    def submit(batch: list[Item]) -> Pending:
        helper, answers = next(turns)
        helper.send((batch, size, scale))
        return partial(_await_batch, answers, batch)

    with ExitStack() as running:
        helpers = []
        for _ in range(workers):
            answers = SimpleQueue[Any]()
            helper = ChildProcess(python_command(__name__), answers.put, _ONE_THREAD)
            running.callback(helper.kill)
            helpers.append((helper, answers))
        turns = cycle(helpers)
        yield submit


def _await_batch(answers: SimpleQueue[Any], batch: list[Item]) -> list[Decoded]:
    while isinstance(answer := answers.get(), Printed):
        pass
    if isinstance(answer, Exited):
        raise JobError(
            f"A process ended while it read the images from {batch[0].name} to {batch[-1].name}: "
            f"{answer.cause.removesuffix('.')}. Nothing was added."
        )
    if isinstance(answer, Exception):
        raise answer
    return list(answer)


def _serve_batches() -> None:
    parent = ParentLink()
    for batch, size, scale in parent:
        try:
            parent.send(_decode_batch(batch, size, scale))
        except (JobError, MemoryError, OSError) as error:
            parent.send(error)


if __name__ == "__main__":
    _serve_batches()
