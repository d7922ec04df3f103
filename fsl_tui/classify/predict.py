"""Label images with a model, as rows with the columns that were asked for."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from fsl_tui.classify.sort import Sorter
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import checked_precision
from fsl_tui.core.datasets.items import as_text
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Notify
from fsl_tui.core.images.imagefile import UnreadableImage, open_image
from fsl_tui.core.images.rendering import ScaleWarnings
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.quantities import count

_NEAREST = 3  # examples that --explain names

Row = dict[str, Any]


@dataclass(frozen=True)
class Predictor:
    """A model with the options of `predict`. It refuses at once what the model can't give."""

    model: Model
    verdict: bool = False
    precision: float | None = None
    top: int = 1
    explain: bool = False

    def __post_init__(self) -> None:
        checked_precision(self.precision)
        top: object = self.top  # Python programs may give anything
        if not isinstance(top, Integral) or int(top) < 1:
            raise InputError(f"--top must be 1 or more, not {top!r}.")
        if self.explain:
            self.model.require_named_examples()
        elif self.verdict:
            self.model.require_examples()

    @property
    def columns(self) -> list[str]:
        ranked = [f"{name}{suffix}" for suffix in self._rank_suffixes for name in ("label", "probability")]
        return ranked + ["novelty", "verdict"] * self.verdict + ["nearest"] * self.explain

    def rows(self, images: Iterable[Image.Image]) -> Iterator[Row]:
        """Yield a row for each image. The images are taken in a batch at a time."""
        if not (self.verdict or self.explain):
            yield from map(self._likeliest_labels, self.model.probabilities(images))
            return
        for prediction in self.model.predict_features(self.model.embed(images), self.precision):
            row = self._likeliest_labels(prediction.probabilities)
            if self.verdict:
                row |= {"novelty": round(prediction.novelty, 4), "verdict": prediction.verdict.value}
            if self.explain:
                row["nearest"] = self._nearest_examples(prediction.distances)
            yield row

    def caveat(self) -> str | None:
        """Return a warning if the examples are too few to show that `sure` is right as often as asked."""
        if not self.verdict or self.precision == 0:
            return None
        if (rule := self.model.verdict_rule) is None or rule.one_sided:
            cause = "Examples of only one class" if rule else "No example"
            return (
                f"{cause} could be held out, so no answer is called {'sure' if rule else 'sure or unknown'}. "
                "Add independent examples to each class, or take every answer with --precision 0."
            )
        precision = checked_precision(self.precision)
        threshold = rule.threshold(precision)
        if threshold.proven >= precision:
            return None
        too_few = (
            f"The examples are too few to promise that `sure` is right {100 * precision:g}% of the time."
        )
        if not threshold.sure:
            return f"{too_few} None of them would be sure when held out. Add examples, or lower --precision."
        return (
            f"{too_few} {threshold.right:,} of the {count(threshold.sure, 'held-out example')} called sure "
            f"were right, which proves only {threshold.proven:.0%}. Add examples, or check it with "
            "`fsl-tui evaluate`."
        )

    @property
    def _rank_suffixes(self) -> list[str]:
        return ["", *(f"_{rank}" for rank in range(2, min(self.top, len(self.model.classes)) + 1))]

    def _likeliest_labels(self, probabilities: Tensor) -> Row:
        ranked = probabilities.sort(descending=True, stable=True)
        row: Row = {}
        for suffix, value, number in zip(
            self._rank_suffixes, ranked.values.tolist(), ranked.indices.tolist(), strict=False
        ):
            row |= {f"label{suffix}": self.model.classes[number], f"probability{suffix}": round(value, 4)}
        return row

    def _nearest_examples(self, distances: Tensor) -> list[Row]:
        records = self.model.require_examples().records
        return [
            {"name": records[n].name, "label": records[n].label, "distance": round(float(distances[n]), 2)}
            for n in distances.argsort(stable=True)[:_NEAREST].tolist()
        ]


class FilePredictor:
    """Labels files, and sorts them if there is a `sorter`. It goes on after a file that it can't read."""

    def __init__(self, predictor: Predictor, scale: PixelScale, sorter: Sorter | None, warn: Notify) -> None:
        self._predictor, self._scale, self._sorter, self._warn = predictor, scale, sorter, warn
        self._doubts = ScaleWarnings()
        self.columns = ["path", *predictor.columns]
        self.n_read = self.n_unreadable = 0

    def rows(self, files: Iterable[Path]) -> Iterator[Row]:
        """Yield the rows in the order of the files. An unreadable file has one only if there are verdicts."""
        waiting: deque[tuple[Path, bool]] = deque()  # the files without a row yet, and whether each was read

        def images() -> Iterator[Image.Image]:
            for file in files:
                try:
                    image = open_image(file, self._scale)
                except UnreadableImage as error:
                    self.n_unreadable += 1
                    if self._predictor.verdict:
                        waiting.append((file, False))
                    self._warn(str(error))
                else:
                    self.n_read += 1
                    waiting.append((file, True))
                    yield self._doubts.watch(as_text(str(file)), image)

        def unreadable_rows() -> Iterator[Row]:
            while waiting and not waiting[0][1]:
                path = as_text(str(waiting.popleft()[0]))
                yield dict.fromkeys(self.columns) | {"path": path, "verdict": "unreadable"}

        for row in self._predictor.rows(images()):
            yield from unreadable_rows()
            file, _ = waiting.popleft()
            if self._sorter:
                self._sorter.place(file, row["label"], row.get("verdict", "sure"))
            yield {"path": as_text(str(file))} | row
        yield from unreadable_rows()

    def finish(self) -> None:
        """Warn of odd and unreadable files. Raise InputError if there were only unreadable ones."""
        for note in self._doubts.notes():
            self._warn(note)
        if self.n_unreadable and not self.n_read:
            raise InputError("No image could be read.")
        if self.n_unreadable:
            unreadable = count(self.n_unreadable, "file")
            self._warn(f"Labelled {count(self.n_read, 'image')}, and couldn't read {unreadable}.")
