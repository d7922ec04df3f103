"""Name the images that are most worth labelling, and say why.

Each image of the folder gets a sketch (its features, cut to a quarter) and a thumbnail. Those of files are
cached by the file's path, size and times, so a later command finds them without decoding the image.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.examples import MAX_IMAGES, Images, Reader, choose_scale, report_left_out
from fsl_tui.core.classifier.active_learning import SKETCH_LENGTH, Pick, Picker, Sketches, sketch_features
from fsl_tui.core.classifier.examples import THUMBNAIL, Label, thumbnail
from fsl_tui.core.classifier.features import joined
from fsl_tui.core.classifier.head import fit_head
from fsl_tui.core.classifier.members import Ensemble, Square, checksum
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.datasets.items import Item, load_each
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback, Progress, unwatched
from fsl_tui.core.images.imagefile import UnreadableImage
from fsl_tui.core.images.rendering import ScaleWarnings
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.networks.feature_cache import FeatureCache, cache_name
from fsl_tui.core.quantities import count
from fsl_tui.storage.workspace import Files

MAX_POOL = 100_000
_LOOKUPS_PER_REPORT = 200
MAX_COUNT = 1000
SAMPLE = 6000  # a larger folder is judged by this many of its images
_CONFIDENT = 0.9  # from this probability on, the reason names no second class


def check_pool(images: int) -> None:
    """Refuse more images than an index can hold."""
    if images > MAX_POOL:
        raise InputError(f"There are {images:,} images, and the limit is {MAX_POOL:,}. Give a part of them.")


class SketchIndex:
    """Images are known by their number among `items`. Other threads may read the index while it fills."""

    def __init__(
        self, items: Sequence[Item], ensemble: Ensemble, scale: PixelScale, cache: FeatureCache
    ) -> None:
        self._items, self._ensemble, self._scale, self._cache = items, ensemble, scale, cache
        member_keys = [member.key for member in ensemble.members]
        self._cache_key = checksum(f"sketch {SKETCH_LENGTH} {member_keys} {scale.model_dump_json()}", {})
        blank = sketch_features(next(ensemble.batches([ensemble.prepare(Image.new("L", (1, 1)))], cache)))
        lengths = [values.shape[1] for values in blank.values()]
        self._values = torch.zeros(len(items), sum(lengths), dtype=torch.half)
        self.sketches = Sketches(
            dict(zip(blank, self._values.split(lengths, dim=1), strict=True)),  # views of the rows
            torch.zeros(len(items), THUMBNAIL, THUMBNAIL, dtype=torch.uint8),
        )
        self.ready = torch.zeros(len(items), dtype=torch.bool)
        self.unreadable: dict[int, str] = {}  # the cause, by the image's number
        self.doubts = ScaleWarnings()

    def fill(self) -> Iterator[int]:
        """Look up or embed every image. Now and then, yield how many are done."""
        missing = []
        for number in range(len(self._items)):
            name = self.entry_name(number)
            if name and (cached := self._cache.read(self._cache_key, name)):
                self._hold(number, torch.from_numpy(cached["sketch"]), torch.from_numpy(cached["thumbnail"]))
            else:
                missing.append(number)
            if number % _LOOKUPS_PER_REPORT == 0:
                yield number + 1 - len(missing)
        n_cached = len(self._items) - len(missing)
        yield n_cached
        # Shuffled, the first images are a fair sample. But boxes stay with their page, which is decoded once.
        if not any(item.box for item in self._items):
            order = torch.randperm(len(missing), generator=torch.Generator().manual_seed(0))
            missing = [missing[place] for place in order]
        for n_embedded in self._embed(missing):
            yield n_cached + n_embedded + len(self.unreadable)

    def add(self, number: int, name: str | None, sketch: Tensor, small: Tensor) -> None:
        """Hold an image's sketch and thumbnail, and cache them under `name`, if it has one."""
        self._hold(number, sketch, small)
        if name:
            self._cache.write(self._cache_key, name, {"sketch": sketch.numpy(), "thumbnail": small.numpy()})

    def entry_name(self, number: int) -> str | None:
        """Return an image's name in the cache, which changes with its file. None if it is no file."""
        item = self._items[number]
        if isinstance(item.content, str):
            with suppress(OSError):
                stat = os.stat(item.content)  # noqa: PTH116 (a Path costs more than the call)
                path = os.path.abspath(item.content)  # noqa: PTH100
                return cache_name(f"{path!a} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {item.box}")
        return None

    def _embed(self, numbers: Sequence[int]) -> Iterator[int]:
        """Embed these images, and yield how many are embedded after each batch."""
        waiting: deque[tuple[int, str | None, Tensor]] = deque()  # decoded, and not yet embedded

        def squares() -> Iterator[Square]:
            names = [self.entry_name(number) for number in numbers]  # first, since a file may change
            images = load_each((self._items[number] for number in numbers), self._scale)
            for number, name, image in zip(numbers, names, images, strict=True):
                if isinstance(image, UnreadableImage):
                    self.unreadable[number] = image.cause
                else:
                    self.doubts.watch(self._items[number].name, image)
                    waiting.append((number, name, thumbnail(image)))
                    yield self._ensemble.prepare(image)

        # Whole features are five times as large, so they are cached only for as many images as `fit` can use.
        keep, done = len(self._items) <= MAX_IMAGES, 0
        for batch in self._ensemble.batches(squares(), self._cache, keep):
            sketched = sketch_features(batch)
            for sketch in torch.cat([sketched[key] for key in self.sketches.features], dim=1):
                number, name, small = waiting.popleft()
                self.add(number, name, sketch, small)
                done += 1
            yield done

    def _hold(self, number: int, sketch: Tensor, small: Tensor) -> None:
        self._values[number], self.sketches.thumbnails[number] = sketch, small
        self.ready[number] = True


@dataclass(frozen=True)
class Suggestion:
    number: int  # of the item
    guess: Label | None
    probability: float | None
    reason: str


def suggest(
    files: Files,
    by: MemberChoice | Model,
    reader: Reader,
    given: Images,
    wanted: object,
    progress: Progress = unwatched,
) -> tuple[list[str], dict[int, list[object]]]:
    """Return the columns, and up to `wanted` rows by the number of their image, the most useful first.

    A model judges the images `by` its own members, and prefers those that it is unsure of.
    """
    if not (isinstance(wanted, Integral) and 1 <= int(wanted) <= MAX_COUNT):
        raise InputError(f"--count must be from 1 to {MAX_COUNT:,}, not {wanted!r}.")
    items, notify = reader.items(given), reader.notify
    check_pool(len(items))
    if isinstance(by, Model):
        by.require_examples()
        model, ensemble, scale = by, by.members, by.scale.overridden(reader.pixels)
    else:
        model, ensemble = None, build_ensemble(files, by, Feedback(notify, progress))
        scale = choose_scale(items, reader.pixels, notify)
    cache = FeatureCache(files.embeddings)
    index = SketchIndex(items, ensemble, scale, cache)
    for done in index.fill():
        progress("Looking at the images", done, len(items))
    report_left_out([f"{items[n].name} ({cause})" for n, cause in sorted(index.unreadable.items())], notify)
    for note in index.doubts.notes():
        notify(note)
    if not index.ready.any():
        raise InputError("No image could be read.")

    progress("Choosing", 0, None)
    picker = picker_for(index.sketches, index.ready.nonzero()[:, 0], model)
    picks = picker.picks(int(wanted), SAMPLE)
    if len(picks) < int(wanted):
        or_examples = " or of the model's examples" if model else ""
        why = f" The rest are near copies of these{or_examples}." if len(picks) < len(picker.pool) else ""
        notify(f"Only {count(len(picks), 'image')} can be suggested.{why}")
    rows: dict[int, list[object]] = {}
    if model is None:
        for pick in picks:
            rows[pick.number] = [items[pick.number].name, suggest_typical(pick, len(picker.pool)).reason]
        return ["path", "reason"], rows

    # The guesses must be those of `predict`, so they come from whole features and not from sketches.
    squares = (ensemble.prepare(items[pick.number].load(scale)) for pick in picks)
    for pick, prediction in zip(picks, model.predict_features(ensemble.batches(squares, cache)), strict=True):
        doubt = suggest_doubtful(pick, prediction.probabilities, model.classes)
        probability = round(doubt.probability or 0, 4)
        rows[pick.number] = [items[pick.number].name, doubt.guess, probability, doubt.reason]
    return ["path", "guess", "probability", "reason"], rows


def picker_for(images: Sketches, pool: Tensor, model: Model | None) -> Picker:
    """Return a picker among the images numbered in `pool`. A model's examples count as labelled already."""
    if model is None:
        return Picker(images, pool, images.only(pool[:0]), None)
    examples = model.require_examples()
    known = Sketches(sketch_features(examples.features), examples.thumbnails)
    support = replace(examples.support(model.bursts), features=known.features, names=None, unlabelled=None)
    if examples.others:  # they have no thumbnails, and blank ones match nothing
        blanks = known.thumbnails.new_zeros(len(examples.others), *known.thumbnails.shape[1:])
        features = joined(known.features, sketch_features(examples.others.features))
        known = Sketches(features, torch.cat([known.thumbnails, blanks]))
    return Picker(images, pool, known, fit_head(support))


def suggest_typical(pick: Pick, pool_size: int) -> Suggestion:
    """Explain a pick that was made without a model."""
    images = max(1, round(pick.share * pool_size))
    reason = f"typical of about {images:,} images" if images > 1 else "one of a kind"
    return Suggestion(pick.number, None, None, reason)


def suggest_doubtful(pick: Pick, probabilities: Tensor, classes: Sequence[Label]) -> Suggestion:
    """Explain a pick by a model's probabilities for that image."""
    top = probabilities.topk(2)
    probability, (first, second) = float(top.values[0]), top.indices.tolist()
    if pick.strange:
        reason = "unlike the examples"
    elif probability < _CONFIDENT:
        reason = f"may be {classes[first]} or {classes[second]}"
    else:
        reason = "few examples are like it"
    return Suggestion(pick.number, classes[first], probability, reason)
