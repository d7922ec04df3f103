"""Decode and resize images on every core, in order, with a few batches in memory at a time."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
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
from fsl_tui.core.images.rendering import CORRECTED, SCALED, warning_of
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.processes import ChildProcess, Exited, ParentLink, Printed, python_command, usable_cores

# Small images spend three quarters of their time in Python, so threads would use little more than one core.
# But below this many images, starting helper processes takes longer than it saves.
FEWEST_FOR_HELPERS = 5000
_LARGEST_BATCH, _MOST_BOXES_A_BATCH = 128, 2048
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Decoded = StandardImage | UnreadableImage
Pending = Callable[[], list[Decoded]]  # waits for a batch's images


def decode(items: Sequence[Item], size: int, scale: PixelScale = UNSCALED) -> Generator[Decoded, None, None]:
    """Yield each item's image at `size`, or why it has none. Closing the generator ends the helpers."""
    workers = usable_cores()
    with ExitStack() as running:
        if workers > 1 and len(items) >= FEWEST_FOR_HELPERS:
            takers = cycle([_start_helper(running, size, scale) for _ in range(workers)])
        else:
            pool = running.enter_context(ThreadPoolExecutor(workers))
            takers = cycle([lambda batch: pool.submit(_decode_batch, batch, size, scale).result])
        under_way = deque[Pending]()
        for batch in _batches(items, min(_LARGEST_BATCH, 1 + len(items) // (32 * workers))):
            under_way.append(next(takers)(batch))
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
    return [_decoded(item, image, size) for item, image in zip(batch, load_each(batch, scale), strict=True)]


def _decoded(item: Item, image: Image.Image | UnreadableImage, size: int) -> Decoded:
    if isinstance(image, UnreadableImage):
        return image
    whole_file = item.content if isinstance(item.content, str) and item.box is None else None
    corrected = CORRECTED in image.info
    # The second view is read as it is stored, so it can't keep a file that needs a scale or a correction.
    view = larger.encoded(image, size, None if corrected or SCALED in image.info else whole_file)
    return replace(standardise(image, size), larger=view, warning=warning_of(image), corrected=corrected)


def _start_helper(running: ExitStack, size: int, scale: PixelScale) -> Callable[[list[Item]], Pending]:
    """Start a process that takes batches. It ends with this process, even if that is killed."""

    def submit(batch: list[Item]) -> Pending:
        helper.send((batch, size, scale))
        return partial(_await_batch, answers, batch)

    answers = SimpleQueue[Any]()
    helper = ChildProcess(python_command(__name__), answers.put, _ONE_THREAD)
    running.callback(helper.kill)
    return submit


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


if __name__ == "__main__":
    parent = ParentLink()
    for request in parent:
        try:
            parent.send(_decode_batch(*request))
        except (JobError, MemoryError, OSError) as error:
            parent.send(error)
