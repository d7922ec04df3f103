"""The model of a labelling session: which images to label next, and how accurate it is so far."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from fsl_tui.classify.choice import Choice
from fsl_tui.classify.choosing import Chosen
from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import Labelled, check_size, readable, scale_of
from fsl_tui.classify.fitting import Doubt, fitted, settled
from fsl_tui.classify.gathering import Gatherer
from fsl_tui.classify.sketchbook import Sketchbook, check_pool
from fsl_tui.classify.suggesting import Suggestion, doubtful, typical
from fsl_tui.core.classifier.estimate import Estimate, estimated
from fsl_tui.core.classifier.examples import Examples
from fsl_tui.core.classifier.head import Support, fit_head, turns
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.picking import Pick, Picker
from fsl_tui.core.classifier.validation import cross_validated
from fsl_tui.core.datasets.items import Item
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.scale import NO_WISHES, PixelWishes
from fsl_tui.study.lab import Lab

Labels = Mapping[int, str]  # by the item's number

_SAMPLE, _MOST_FITTED = 600, 200  # a suggestion is needed before the next key
_LEAST_PLANNED = 10


class _PauseWhileLocked(TorchFunctionMode):
    """Pauses this thread's torch operations while another thread holds the lock."""

    def __init__(self, lock: "threading.Lock") -> None:
        super().__init__()
        self._lock = lock

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with self._lock:
            pass
        return func(*args, **(kwargs or {}))


class LiveModel:
    """One thread runs `embed`. Others may call the other methods, which use the images embedded so far."""

    def __init__(
        self,
        lab: Lab,
        items: Sequence[Item],
        choice: Choice,
        feedback: Feedback,
        pixels: PixelWishes = NO_WISHES,
    ) -> None:
        check_pool(len(items))
        self._lab, self._items, self._feedback = lab, items, feedback
        self._ensemble, embeddings = Chosen(lab, choice, feedback).ensemble, Embeddings(lab.files.embeddings)
        self.scale = scale_of(items, pixels, feedback.notify)
        self._book = Sketchbook(items, self._ensemble, self.scale, embeddings)
        self._quiet = Feedback(feedback.wait)
        self._gatherer = Gatherer(self._ensemble, embeddings, self._quiet)
        self._whole: dict[int, Examples] = {}  # of the images that have had a label
        self._gathering, self._choosing = threading.Lock(), threading.Lock()

    @property
    def unreadable(self) -> Mapping[int, str]:
        """Why each unreadable image can't be read, by its number."""
        return self._book.unreadable

    def embed(self) -> Iterator[int]:
        """Embed all the images, and yield how many are done after each batch."""
        yield from self._book.fill()
        for note in self._book.doubts.notes():
            self._feedback.notify(note)

    def image(self, number: int) -> Image.Image:
        return self._items[number].load(self.scale)

    def suggest(self, labels: Labels, count: int, skipped: Collection[int] = ()) -> list[Suggestion]:
        """Return the images that are most worth labelling, the most useful first."""
        with self._choosing:
            picker, classes = self._picker(labels, skipped)
            if picker.head is None:  # a few clusters would each span several classes
                picks = picker.picks(max(count, _LEAST_PLANNED - len(labels)), _SAMPLE)[:count]
                return [typical(pick, len(picker.pool)) for pick in picks]
            picks = picker.picks(count, _SAMPLE)
        places = {number: place for place, number in enumerate(picker.pool.tolist())}
        return [doubtful(pick, picker.probabilities[places[pick.number]], classes) for pick in picks]

    def least_sure(self, labels: Labels, count: int, skipped: Collection[int] = ()) -> list[Suggestion]:
        """Return the images whose class is least sure, or none until two classes have labels."""
        with self._choosing:
            picker, classes = self._picker(labels, skipped)
            if picker.head is None or not len(picker.pool):
                return []
            places = picker.doubts.argsort(descending=True, stable=True)[:count]
        return [
            doubtful(Pick(int(picker.pool[place]), 0.0, False), picker.probabilities[place], classes)
            for place in places
        ]

    def estimate(self, labels: Labels) -> Estimate | None:
        """Return the estimate that `fit` would give, or None if there is too little to fit."""
        try:
            examples = self._examples(labels, self._quiet)
        except InputError:
            return None
        with _PauseWhileLocked(self._choosing):  # the next images are more urgent
            held, _ = cross_validated(examples, examples.support())
        return estimated(held)[0] if held else Estimate()

    def fit(self, labels: Labels) -> tuple[Model, list[Doubt]]:
        """Fit a model as `fsl-tui fit` would on the labelled images."""
        return fitted(self._ensemble, self._examples(labels, self._feedback), self.scale, self._quiet)

    def _picker(self, labels: Labels, skipped: Collection[int]) -> tuple[Picker, list[str]]:
        ready = self._book.ready.clone()
        # The latest first: the head can't take every label, and must take the one just given.
        labelled = [number for number in labels if ready[number]][::-1]
        known = torch.tensor(
            [*labelled, *(n for n in skipped if ready[n] and n not in labels)], dtype=torch.long
        )
        ready[known] = False
        seen, classes, head = self._book.seen, sorted({labels[number] for number in labelled}), None
        if len(classes) > 1:
            numbers = torch.tensor([classes.index(labels[number]) for number in labelled])
            some = turns(numbers).argsort(stable=True)[: max(_MOST_FITTED, len(classes))]
            head = fit_head(Support(seen.only(known[some]).features, numbers[some], torch.arange(len(some))))
        return Picker(seen, ready.nonzero()[:, 0], seen.only(known), head), classes

    def _examples(self, labels: Labels, feedback: Feedback) -> Examples:
        check_size(list(labels.values()))
        parts = []
        with self._gathering:
            for number, label in sorted(labels.items()):
                if number not in self._whole:
                    item = self._items[number]._replace(label=label)
                    if not (found := list(readable([item], feedback.notify, scale=self.scale))):
                        continue
                    self._whole[number] = self._gatherer.examples(Labelled(found, [label]))
                example = self._whole[number]
                parts.append(
                    replace(example, records=[example.records[0].model_copy(update={"label": label})])
                )
        if not parts:
            raise InputError("No example could be read.")
        return settled(self._lab, self._ensemble, Examples.of(*parts), labels.values(), feedback)
