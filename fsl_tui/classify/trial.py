"""One pass of a model over labelled images, which keeps a few kilobytes of each."""

import heapq
import io
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.examples import Named
from fsl_tui.classify.gathering import record_of
from fsl_tui.core.classifier.copies import THUMBNAIL, signatures, thumbnail
from fsl_tui.core.classifier.examples import Example, Label
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import checked_precision
from fsl_tui.core.errors import InputError

UNKNOWN_CLASS = -1
_PICTURE_SIDE = 256


@dataclass(frozen=True)
class Trial:
    """In the order of the images."""

    records: list[Example]
    classes: Tensor  # the number of each image's true class, or UNKNOWN_CLASS
    fitted: Tensor  # whether the model was fitted on it
    thumbnails: Tensor
    signatures: Tensor | None  # for a model that lacks its examples' thumbnails
    probabilities: Tensor
    verdicts: list[str | None]
    precision: float | None  # that the verdicts aim at. None if the model gives none
    pictures: dict[int, bytes]  # JPEGs of the most confident wrong answers, by the image's number

    @cached_property
    def right(self) -> Tensor:
        return self.probabilities.argmax(1) == self.classes


def tried(
    model: Model,
    images: Iterable[Named],
    numbers: Mapping[Label, int],
    precision: float | None,
    pictures: int,
    progress: Callable[[int], None],
) -> Trial:
    """`numbers` has the class of each label that the model knows."""
    aim = checked_precision(precision) if model.examples or precision is not None else None
    records: list[Example] = []
    # Thousands of small tensors that outlive the batches between them would fragment the heap.
    thumbnails, probabilities, signed = bytearray(), bytearray(), bytearray()
    waiting: deque[Image.Image] = deque()  # those that the model has taken in and not yet answered

    def noted() -> Iterator[Image.Image]:
        for named in images:
            records.append(record_of(named))
            thumbnails.extend(thumbnail(named.image).numpy().tobytes())
            if pictures:
                waiting.append(_small(named.image))
            yield named.image

    def batches() -> Iterator[Features]:
        for features in model.members.batches(map(model.members.prepare, noted())):
            if model.examples and model.examples.why_unnamed:
                signed.extend(signatures(features).numpy().tobytes())
            yield features

    answers: Iterator[tuple[Tensor, str | None]] = (
        ((row, None) for row in model.probabilities(noted()))
        if aim is None
        else ((own.probabilities, own.verdict.value) for own in model.answers_to(batches(), aim))
    )
    # Examples of "none of these" count too, since they would flatter the verdict `unknown`.
    seen = model.examples.labels if model.examples else {}
    galleries = defaultdict[tuple[bool, bool], _Gallery](lambda: _Gallery(pictures))
    verdicts: list[str | None] = []
    for number, (row, verdict) in enumerate(answers):
        progress(number + 1)
        probabilities.extend(row.double().numpy().tobytes())
        verdicts.append(verdict)
        picture, record = waiting.popleft() if pictures else None, records[number]
        if picture is not None and int(row.argmax()) != numbers.get(record.label):
            galleries[record.label in numbers, record.fingerprint in seen].offer(
                number, float(row.max()), picture
            )
    if not records:
        raise InputError("No image could be read.")
    return Trial(
        records,
        torch.tensor([numbers.get(record.label, UNKNOWN_CLASS) for record in records]),
        torch.tensor([record.fingerprint in seen for record in records]),
        torch.frombuffer(thumbnails, dtype=torch.uint8).view(-1, THUMBNAIL, THUMBNAIL),
        torch.frombuffer(signed, dtype=torch.float32).view(len(records), -1) if signed else None,
        torch.frombuffer(probabilities, dtype=torch.float64).view(len(records), -1),
        verdicts,
        aim,
        {number: jpeg for gallery in galleries.values() for number, jpeg in gallery.pictures()},
    )


class _Gallery:
    """The pictures with the highest probabilities so far. Of equals, the earliest."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._heap: list[tuple[float, int, Image.Image]] = []

    def offer(self, number: int, probability: float, picture: Image.Image) -> None:
        heapq.heappush(self._heap, (probability, -number, picture))
        if len(self._heap) > self._most:
            heapq.heappop(self._heap)

    def pictures(self) -> Iterator[tuple[int, bytes]]:
        for _, negated, picture in self._heap:
            picture.info.clear()  # a photograph's comments are no part of a page that is passed on
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
            yield -negated, jpeg.getvalue()


def _small(image: Image.Image) -> Image.Image:
    scale = min(1.0, _PICTURE_SIDE / max(image.size))
    return image.resize(
        (max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2
    )
