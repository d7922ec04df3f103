"""The model of a labelling session: which images to label next, and how accurate it is so far."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.examples import LabelledImages, check_size, choose_scale, load_images
from fsl_tui.classify.fit import Fitter
from fsl_tui.classify.suggest import SketchIndex, Suggestion, check_pool, suggest_doubtful, suggest_typical
from fsl_tui.core.classifier.active_learning import Pick, Picker
from fsl_tui.core.classifier.estimate import AccuracyEstimate, cross_validate, estimate_accuracy
from fsl_tui.core.classifier.examples import Examples
from fsl_tui.core.classifier.head import SupportSet, balanced_sample, fit_head
from fsl_tui.core.classifier.model import Model, SuspectLabel
from fsl_tui.core.datasets.items import Item
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback
from fsl_tui.core.images.scale import DETECT_SCALE, ScaleOptions
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.storage.workspace import Files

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
        files: Files,
        items: Sequence[Item],
        choice: MemberChoice,
        feedback: Feedback,
        pixels: ScaleOptions = DETECT_SCALE,
    ) -> None:
        check_pool(len(items))
        self._items, self._feedback = items, feedback
        ensemble = build_ensemble(files, choice, feedback)
        self.scale = choose_scale(items, pixels, feedback.notify)
        self._index = SketchIndex(items, ensemble, self.scale, FeatureCache(files.embeddings))
        self._fitter, self._quiet_fitter = (Fitter(files, ensemble, told) for told in (feedback, Feedback()))
        self._embedded: dict[int, Examples] = {}  # of the images that have had a label
        self._gathering, self._choosing = threading.Lock(), threading.Lock()

    @property
    def unreadable(self) -> Mapping[int, str]:
        """Why each unreadable image can't be read, by its number."""
        return self._index.unreadable

    def embed(self) -> Iterator[int]:
        """Embed all the images, and yield how many are done after each batch."""
        yield from self._index.fill()
        for note in self._index.doubts.notes():
            self._feedback.notify(note)

    def image(self, number: int) -> Image.Image:
        return self._items[number].load(self.scale)

    def suggest(self, labels: Labels, count: int, skipped: Collection[int] = ()) -> list[Suggestion]:
        """Return the images that are most worth labelling, the most useful first."""
        with self._choosing:
            picker, classes = self._picker(labels, skipped)
            if picker.head is None:  # a few clusters would each span several classes
                picks = picker.picks(max(count, _LEAST_PLANNED - len(labels)), _SAMPLE)[:count]
                return [suggest_typical(pick, len(picker.pool)) for pick in picks]
            picks = picker.picks(count, _SAMPLE)
        places = {number: place for place, number in enumerate(picker.pool.tolist())}
        return [suggest_doubtful(pick, picker.probabilities[places[pick.number]], classes) for pick in picks]

    def least_sure(self, labels: Labels, count: int, skipped: Collection[int] = ()) -> list[Suggestion]:
        """Return the images whose class is least sure, or none until two classes have labels."""
        with self._choosing:
            picker, classes = self._picker(labels, skipped)
            if picker.head is None or not len(picker.pool):
                return []
            places = picker.doubts.argsort(descending=True, stable=True)[:count]
        return [
            suggest_doubtful(Pick(int(picker.pool[place]), 0.0, False), picker.probabilities[place], classes)
            for place in places
        ]

    def estimate(self, labels: Labels) -> AccuracyEstimate | None:
        """Return the estimate that `fit` would give, or None if there is too little to fit."""
        try:
            examples = self._examples(labels, quiet=True)
        except InputError:
            return None
        with _PauseWhileLocked(self._choosing):  # the next images are more urgent
            held, _ = cross_validate(examples, examples.support())
        return estimate_accuracy(held)[0] if held else AccuracyEstimate()

    def fit(self, labels: Labels) -> tuple[Model, list[SuspectLabel]]:
        """Fit a model as `fsl-tui fit` would on the labelled images."""
        return self._quiet_fitter.fit(self._examples(labels, quiet=False), self.scale)

    def _picker(self, labels: Labels, skipped: Collection[int]) -> tuple[Picker, list[str]]:
        ready = self._index.ready.clone()
        # The latest first: the head can't take every label, and must take the one just given.
        labelled = [number for number in labels if ready[number]][::-1]
        known = torch.tensor(
            [*labelled, *(n for n in skipped if ready[n] and n not in labels)], dtype=torch.long
        )
        ready[known] = False
        sketches, classes, head = self._index.sketches, sorted({labels[number] for number in labelled}), None
        if len(classes) > 1:
            numbers = torch.tensor([classes.index(labels[number]) for number in labelled])
            some = balanced_sample(numbers, max(_MOST_FITTED, len(classes)))
            head = fit_head(
                SupportSet(sketches.only(known[some]).features, numbers[some], torch.arange(len(some)))
            )
        return Picker(sketches, ready.nonzero()[:, 0], sketches.only(known), head), classes

    def _examples(self, labels: Labels, quiet: bool) -> Examples:
        check_size(list(labels.values()))
        parts, notify = [], (Feedback() if quiet else self._feedback).notify
        with self._gathering:
            for number, label in sorted(labels.items()):
                if number not in self._embedded:
                    item = self._items[number]._replace(label=label)
                    if not (loaded := list(load_images([item], notify, scale=self.scale))):
                        continue
                    self._embedded[number] = self._quiet_fitter.embed_examples(
                        LabelledImages(loaded, [label])
                    )
                example = self._embedded[number]
                parts.append(
                    replace(example, records=[example.records[0].model_copy(update={"label": label})])
                )
        if not parts:
            raise InputError("No example could be read.")
        return (self._quiet_fitter if quiet else self._fitter).clean(Examples.of(*parts), labels.values())
