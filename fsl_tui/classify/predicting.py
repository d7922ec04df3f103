"""A model's answers as rows, with the columns that were asked for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from PIL import Image
from torch import Tensor

from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import checked_precision
from fsl_tui.core.errors import InputError

UNREADABLE = "unreadable"
_NEAREST = 3

Row = dict[str, Any]


@dataclass(frozen=True)
class Predictor:
    model: Model
    verdict: bool = False
    precision: float | None = None
    top: int = 1
    explain: bool = False

    def __post_init__(self) -> None:
        checked_precision(self.precision)
        top: object = self.top
        if not isinstance(top, Integral) or int(top) < 1:
            raise InputError(f"--top must be 1 or more, not {top!r}.")
        if self.verdict or self.explain:
            _ = self.model.named if self.explain else self.model.kept

    @property
    def columns(self) -> list[str]:
        ranked = [f"{name}{suffix}" for suffix in self._suffixes for name in ("label", "probability")]
        return ranked + ["novelty", "verdict"] * self.verdict + ["nearest"] * self.explain

    def rows(self, images: Iterable[Image.Image]) -> Iterator[Row]:
        if not (self.verdict or self.explain):
            yield from map(self._ranked, self.model.probabilities(images))
            return
        for answer in self.model.answers(images, self.precision):
            row = self._ranked(answer.probabilities)
            if self.verdict:
                row |= {"novelty": round(answer.novelty, 4), "verdict": answer.verdict.value}
            yield row | ({"nearest": self._nearest(answer.distances)} if self.explain else {})

    def unreadable(self) -> Row:
        return dict.fromkeys(self.columns) | {"verdict": UNREADABLE}

    @property
    def _suffixes(self) -> list[str]:
        return ["", *(f"_{rank}" for rank in range(2, min(self.top, len(self.model.classes)) + 1))]

    def _ranked(self, probabilities: Tensor) -> Row:
        row: Row = {}
        values, numbers = (own.tolist() for own in probabilities.sort(descending=True, stable=True))
        for suffix, value, number in zip(self._suffixes, values, numbers, strict=False):
            row |= {f"label{suffix}": self.model.classes[number], f"probability{suffix}": round(value, 4)}
        return row

    def _nearest(self, distances: Tensor) -> list[Row]:
        records = self.model.kept.records
        return [
            {"name": records[n].name, "label": records[n].label, "distance": round(float(distances[n]), 2)}
            for n in distances.argsort(stable=True)[:_NEAREST].tolist()
        ]
