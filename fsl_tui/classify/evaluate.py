"""Test a model on labelled images. The images pass through once, and a few kilobytes of each are kept."""

import heapq
import io
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fsl_tui.classify.evaluation_report import (
    MOST_NAMED,
    Evaluation,
    Mistake,
    Overlap,
    UnknownClass,
    VerdictCounts,
    VerdictFigures,
    caveats,
)
from fsl_tui.classify.examples import LabelledImage
from fsl_tui.classify.labels import folder_names, match_labels
from fsl_tui.core.classifier import metrics
from fsl_tui.core.classifier.examples import (
    THUMBNAIL,
    Example,
    Examples,
    Label,
    connect,
    find_bursts,
    thumbnail,
)
from fsl_tui.core.classifier.features import CLASSICAL, Features, FeatureSet
from fsl_tui.core.classifier.model import Model
from fsl_tui.core.classifier.verdicts import checked_precision
from fsl_tui.core.datasets.versions import listed_sets, within_groups
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Progress, short_list, unwatched

_UNKNOWN_CLASS = -1
_PICTURE_SIDE = 256
_RINGS = [FeatureSet(CLASSICAL, f"{name}, harmonics") for name in ("rings", "inner rings")]
_HARMONICS = 128  # the last values of those sets. The rest are the rings' mean colours
_COPY_DISTANCE = 0.3  # of an example's distance to the nearest other one
_COMPARED_AT_ONCE = 1024


def evaluate(
    model: Model,
    images: Iterable[LabelledImage],
    labels: Sequence[Label],
    precision: float | None = None,
    progress: Progress = unwatched,
    pictures: int = 0,
) -> Evaluation:
    """Test the model. `labels` are those of all the images, which are then taken one by one.

    The first `pictures` of the mistakes, and of the images of unknown classes, come with their picture.
    """
    meant = match_labels(labels, model.classes)
    if not meant:
        given = short_list(list(dict.fromkeys(labels)), MOST_NAMED)
        raise InputError(
            f"None of the labels ({given}) is a class of the model, which knows "
            f"{short_list(model.classes, MOST_NAMED)}. Give images of those classes, under those names."
        )
    numbers = {label: model.classes.index(class_) for label, class_ in meant.items()}
    run = _run_model(
        model, images, numbers, precision, pictures, lambda n: progress("Testing", n, len(labels))
    )
    if not run.known.any():
        raise InputError("No image of a class that the model knows could be read.")
    progress("Looking for near copies", 0, None)
    evaluation = _measure(model, run)
    warnings = (*caveats(evaluation), *_spelling_notes(labels, meant, model.classes))
    return evaluation.model_copy(update={"warnings": warnings})


# Running the model


@dataclass(frozen=True)
class _Run:
    """What the model made of each image, in their order."""

    records: list[Example]
    classes: Tensor  # the number of each image's true class, or _UNKNOWN_CLASS
    fitted: Tensor  # whether the model was fitted on it
    thumbnails: Tensor
    signatures: Tensor | None  # only for a model that lacks its examples' thumbnails
    probabilities: Tensor
    verdicts: list[str | None]
    precision: float | None  # that the verdicts aim at. None if the model gives none
    pictures: dict[int, bytes]  # JPEGs of the most confident wrong answers, by the image's number

    @cached_property
    def known(self) -> Tensor:
        return self.classes != _UNKNOWN_CLASS

    @cached_property
    def right(self) -> Tensor:
        return self.probabilities.argmax(1) == self.classes

    def names(self, mask: Tensor) -> tuple[str, ...]:
        return tuple(self.records[number].name for number in _numbers(mask))


def _numbers(mask: Tensor) -> list[int]:
    return mask.nonzero()[:, 0].tolist()


def _run_model(
    model: Model,
    images: Iterable[LabelledImage],
    class_numbers: Mapping[Label, int],
    precision: float | None,
    pictures: int,
    advance: Callable[[int], None],
) -> _Run:
    precision = checked_precision(precision) if model.examples or precision is not None else None
    records: list[Example] = []
    # Thousands of small tensors that outlive the batches between them would fragment the heap.
    thumbnails, probabilities, signatures = bytearray(), bytearray(), bytearray()
    waiting: deque[Image.Image] = deque()  # pictures of the images that the model has yet to answer

    def recorded_images() -> Iterator[Image.Image]:
        for labelled in images:
            records.append(labelled.record())
            thumbnails.extend(thumbnail(labelled.image).numpy().tobytes())
            if pictures:
                waiting.append(_shrink(labelled.image))
            yield labelled.image

    def answers() -> Iterator[tuple[Tensor, str | None]]:
        if precision is None:
            return ((row, None) for row in model.probabilities(recorded_images()))
        batches = map(record_signatures, model.embed(recorded_images()))
        predictions = model.predict_features(batches, precision)
        return ((prediction.probabilities, prediction.verdict.value) for prediction in predictions)

    def record_signatures(features: Features) -> Features:
        if model.require_examples().why_unnamed:
            signatures.extend(_signatures(features).numpy().tobytes())
        return features

    # Examples of "none of these" count as fitted too, since they would flatter the verdict `unknown`.
    fitted = model.examples.labels if model.examples else {}
    galleries = defaultdict[tuple[bool, bool], _Gallery](lambda: _Gallery(pictures))
    verdicts: list[str | None] = []
    for number, (row, verdict) in enumerate(answers()):
        advance(number + 1)
        probabilities.extend(row.double().numpy().tobytes())
        verdicts.append(verdict)
        picture, record = waiting.popleft() if pictures else None, records[number]
        if picture is not None and int(row.argmax()) != class_numbers.get(record.label):
            gallery = galleries[record.label in class_numbers, record.fingerprint in fitted]
            gallery.offer(number, float(row.max()), picture)
    if not records:
        raise InputError("No image could be read.")
    return _Run(
        records,
        torch.tensor([class_numbers.get(record.label, _UNKNOWN_CLASS) for record in records]),
        torch.tensor([record.fingerprint in fitted for record in records]),
        torch.frombuffer(thumbnails, dtype=torch.uint8).view(-1, THUMBNAIL, THUMBNAIL),
        torch.frombuffer(signatures, dtype=torch.float32).view(len(records), -1) if signatures else None,
        torch.frombuffer(probabilities, dtype=torch.float64).view(len(records), -1),
        verdicts,
        precision,
        {number: jpeg for gallery in galleries.values() for number, jpeg in gallery.jpegs()},
    )


class _Gallery:
    """Keeps the pictures with the highest probabilities so far. The earliest wins a tie."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._heap: list[tuple[float, int, Image.Image]] = []

    def offer(self, number: int, probability: float, picture: Image.Image) -> None:
        heapq.heappush(self._heap, (probability, -number, picture))
        if len(self._heap) > self._most:
            heapq.heappop(self._heap)

    def jpegs(self) -> Iterator[tuple[int, bytes]]:
        for _, negated_number, picture in self._heap:
            picture.info.clear()  # a photograph's comments don't belong in a page that is passed on
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
            yield -negated_number, jpeg.getvalue()


def _shrink(image: Image.Image) -> Image.Image:
    scale = min(1.0, _PICTURE_SIDE / max(image.size))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, reducing_gap=2)


# Near copies


def _find_near_copies(run: _Run, model: Model) -> tuple[Tensor, Tensor]:
    """Return a number that each image shares with its near copies, and a mask of the examples' copies."""
    examples = model.examples
    comparable = examples.records if examples and not examples.why_unnamed else []  # they have thumbnails
    class_numbers = {label: number for number, label in enumerate(model.classes)}
    unknown_numbers: dict[Label, int] = {}
    labels = [class_numbers[record.label] for record in comparable]
    for record, number in zip(run.records, run.classes.tolist(), strict=True):
        if number == _UNKNOWN_CLASS:  # each unknown class gets a negative number
            number = unknown_numbers.setdefault(record.label, -1 - len(unknown_numbers))
        labels.append(number)
    thumbnails = run.thumbnails
    if examples and comparable:
        thumbnails = torch.cat([examples.thumbnails, thumbnails])
    names = [record.name for record in (*comparable, *run.records)]
    all_bursts = find_bursts(thumbnails, torch.tensor(labels), names, settled=len(comparable))
    example_bursts, bursts = all_bursts[: len(comparable)], all_bursts[len(comparable) :]
    if examples and run.signatures is not None:
        example_bursts = bursts[_copies_by_signature(run.signatures, run.classes, examples, model.bursts)]
    return bursts, torch.isin(bursts, example_bursts)


def _signatures(features: Features) -> Tensor:
    """Return the features that no flip, turn about the centre or change of brightness alters."""
    return torch.cat([F.normalize(features[key][:, -_HARMONICS:].float(), dim=1) for key in _RINGS], dim=1)


def _copies_by_signature(
    signatures: Tensor, classes: Tensor, examples: Examples, bursts: Tensor | None
) -> Tensor:
    """Return a mask of the images that are far nearer to an example of their class than its neighbours are.

    This serves where the examples' thumbnails are absent. It misses shifted and zoomed copies.
    """
    support, of_examples = examples.support(bursts), _signatures(examples.features)
    copies = torch.zeros(len(classes), dtype=torch.bool)
    for number in classes[classes != _UNKNOWN_CLASS].unique():
        in_class = support.labels == number
        neighbours = in_class if len(support.bursts[in_class].unique()) > 1 else torch.ones_like(in_class)
        same_burst = support.bursts[in_class, None] == support.bursts[neighbours]
        points = of_examples[in_class]
        spacing = torch.cdist(points, of_examples[neighbours]).masked_fill(same_burst, torch.inf).amin(1)
        for chunk in (classes == number).nonzero()[:, 0].split(_COMPARED_AT_ONCE):
            copies[chunk] = (torch.cdist(signatures[chunk], points) < _COPY_DISTANCE * spacing).any(1)
    return copies


# The figures


def _measure(model: Model, run: _Run) -> Evaluation:
    bursts, copies_example = _find_near_copies(run, model)
    groups = [record.group for record in run.records]
    bursts_in_groups = within_groups(bursts.numpy(), groups)
    clusters = connect([record.fingerprint for record in run.records], groups, bursts_in_groups.tolist())
    new = run.known & ~run.fitted & ~copies_example
    held_out = bool(new.any())
    counted, strangers = new if held_out else run.known, ~run.known & ~run.fitted

    scored = metrics.ScoredImages(run.probabilities[counted], run.classes[counted], clusters[counted])
    overall, classes = metrics.share(scored.right, scored.clusters), metrics.by_class(scored, model.classes)
    assert overall
    recalls = [figures.recall for figures in classes if figures.recall is not None]
    return Evaluation(
        accuracy=overall.accuracy,
        interval=overall.interval if held_out else None,
        images=overall.images,
        right=overall.right,
        independent=len(scored.clusters.unique()),
        held_out=held_out,
        balanced_accuracy=sum(recalls) / len(recalls),
        classes=classes,
        confusion=metrics.confusion(scored).tolist(),
        calibration=metrics.calibration(scored),
        verdicts=_verdict_figures(run, counted, strangers, clusters),
        overlap=_overlap(run, model.examples, clusters, copies_example) if model.examples else None,
        near_copies=tuple(
            tuple(run.records[n].name for n in burst) for burst in listed_sets(bursts_in_groups)
        ),
        unknown_classes=_unknown_classes(run, strangers, model.classes),
        mistakes=_mistakes(run, counted & ~run.right, model.classes),
        strangers=_mistakes(run, strangers, model.classes),
    )


def _overlap(run: _Run, examples: Examples, clusters: Tensor, copies_example: Tensor) -> Overlap:
    example_groups = {record.group for record in examples.records} - {None}
    new = run.known & ~run.fitted & ~copies_example
    same_group = new & torch.tensor([record.group in example_groups for record in run.records])

    def share_if_different(mask: Tensor) -> metrics.Share | None:
        differs = new.any() and not mask.equal(new)
        return metrics.share(run.right[mask], clusters[mask]) if differs else None

    return Overlap(
        examples=run.names(run.fitted),
        near_copies=run.names(copies_example & ~run.fitted),
        same_group=run.names(same_group),
        with_examples=share_if_different(run.known),
        without_related=share_if_different(new & ~same_group),
    )


def _verdict_figures(
    run: _Run, counted: Tensor, strangers: Tensor, clusters: Tensor
) -> VerdictFigures | None:
    if run.precision is None:
        return None

    def counts(mask: Tensor) -> VerdictCounts:
        images = Counter(run.verdicts[number] for number in _numbers(mask))
        return VerdictCounts(sure=images["sure"], unsure=images["unsure"], unknown=images["unknown"])

    sure = (counted | strangers) & torch.tensor([verdict == "sure" for verdict in run.verdicts])
    return VerdictFigures(
        precision=run.precision,
        known_classes=counts(counted),
        unknown_classes=counts(strangers),
        sure=metrics.share(run.right[sure], clusters[sure]),
    )


def _unknown_classes(run: _Run, strangers: Tensor, classes: Sequence[Label]) -> tuple[UnknownClass, ...]:
    """Return the classes that the model doesn't know, the largest first."""
    by_label, answers = defaultdict[Label, list[int]](list), run.probabilities.argmax(1).tolist()
    for number in _numbers(strangers):
        by_label[run.records[number].label].append(number)
    return tuple(
        UnknownClass(
            label=label,
            images=len(numbers),
            taken_for=classes[Counter(answers[n] for n in numbers).most_common(1)[0][0]],
            caught=None if run.precision is None else sum(run.verdicts[n] == "unknown" for n in numbers),
        )
        for label, numbers in sorted(by_label.items(), key=lambda pair: -len(pair[1]))
    )


def _mistakes(run: _Run, mask: Tensor, classes: Sequence[Label]) -> tuple[Mistake, ...]:
    """Return the images in `mask` as mistakes, the most confident first."""
    top, truth = run.probabilities.max(1), run.classes.tolist()
    confidence, answers = top.values.tolist(), top.indices.tolist()
    return tuple(
        Mistake(
            name=run.records[n].name,
            label=run.records[n].label if truth[n] == _UNKNOWN_CLASS else classes[truth[n]],
            predicted=classes[answers[n]],
            probability=confidence[n],
            verdict=run.verdicts[n],
            picture=run.pictures.get(n),
        )
        for n in sorted(_numbers(mask), key=lambda n: -confidence[n])
    )


def _spelling_notes(
    labels: Sequence[Label], meant: Mapping[Label, Label], classes: Sequence[Label]
) -> Iterator[str]:
    """Yield notes on labels that were read as a class of another spelling, or that may be misspelt."""
    folders = folder_names(classes)
    respelt = [
        f"{label} as {class_}"
        for label, class_ in meant.items()
        if str(label) not in (str(class_), folders[class_])
    ]
    if respelt:
        yield (
            "Some labels are spelt differently from the model's classes. They are read like this: "
            f"{short_list(respelt, MOST_NAMED)}."
        )
    untested = [str(class_) for class_ in classes if class_ not in meant.values()]
    unknown = (str(label) for label in dict.fromkeys(labels) if label not in meant)
    hints = [
        f"The model has no class {label}.{near}" for label in unknown if (near := suggestion(label, untested))
    ]
    yield from hints[:MOST_NAMED]
