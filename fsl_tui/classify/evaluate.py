"""Test a model on labelled images. The images pass through once, and a few kilobytes of each are kept."""

import heapq
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fsl_tui.classify.evaluation_report import MOST_NAMED, caveats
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
from fsl_tui.core.classifier.metrics import (
    Evaluation,
    Mistake,
    Overlap,
    UnknownClass,
    VerdictFigures,
)
from fsl_tui.core.classifier.model import Model, in_step
from fsl_tui.core.classifier.verdicts import checked_precision
from fsl_tui.core.datasets.versions import listed_sets, within_groups
from fsl_tui.core.errors import InputError, suggestion
from fsl_tui.core.feedback import Progress, short_list, unwatched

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
    precision = checked_precision(precision) if model.examples or precision is not None else None
    run = _Run(model, meant, precision)
    for done in run.answer(images, pictures):
        progress("Testing", done, len(labels))
    if not any(number >= 0 for number in run.classes):
        raise InputError("No image could be read, or none of a class that the model knows.")
    progress("Looking for near copies", 0, None)
    evaluation = run.measure()
    warnings = (*caveats(evaluation), *_spelling_notes(labels, meant, model.classes))
    return evaluation.model_copy(update={"warnings": warnings})


class _Run:
    """What a model makes of each image, in their order. `precision` is None if it gives no verdicts."""

    def __init__(self, model: Model, meant: Mapping[Label, Label], precision: float | None) -> None:
        self._model, self._meant, self._precision = model, meant, precision
        # Examples of "none of these" count as fitted too, since they would flatter the verdict `unknown`.
        self._fitted = model.examples.labels if model.examples else {}
        self._records: list[Example] = []
        self._answers: list[Mistake] = []  # the right ones too
        self.classes: list[int] = []  # each image's true class. An unknown class has a negative number
        # Thousands of small tensors that outlive the batches between them would fragment the heap.
        self._thumbnails, self._probabilities, self._signatures = bytearray(), bytearray(), bytearray()

    def answer(self, images: Iterable[LabelledImage], pictures: int) -> Iterator[int]:
        """Run the model, and yield how many images are done."""
        classes, meant = self._model.classes, self._meant
        numbers = {label: classes.index(class_) for label, class_ in meant.items()}
        galleries = defaultdict[object, list[tuple[float, int, Image.Image]]](list)  # heaps
        glanced = ((self._glance(labelled, pictures > 0), labelled.image) for labelled in images)
        for number, (picture, (row, verdict)) in enumerate(in_step(self._predict, glanced)):
            record, predicted, probability = self._records[number], int(row.argmax()), float(row.max())
            self._probabilities += row.numpy().tobytes()
            self.classes.append(numbers.setdefault(record.label, len(meant) - len(numbers) - 1))
            self._answers.append(
                Mistake(
                    name=record.name,
                    label=meant.get(record.label, record.label),
                    predicted=classes[predicted],
                    probability=probability,
                    verdict=verdict,
                )
            )
            if picture and predicted != self.classes[-1]:
                gallery = galleries[record.label in meant, record.fingerprint in self._fitted]
                heapq.heappush(gallery, (probability, -number, picture))  # the earliest wins a tie
                if len(gallery) > pictures:
                    heapq.heappop(gallery)
            yield number + 1
        for _, negated, picture in chain(*galleries.values()):
            picture.info.clear()  # a photograph's comments don't belong in a page that is passed on
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
            self._answers[-negated] = self._answers[-negated].model_copy(update={"picture": jpeg.getvalue()})

    def _glance(self, labelled: LabelledImage, with_picture: bool) -> Image.Image | None:
        """Record an image before it is let go, and return a small picture of it."""
        image, scale = labelled.image, min(1.0, _PICTURE_SIDE / max(labelled.image.size))
        self._records.append(labelled.record())
        self._thumbnails += thumbnail(image).numpy().tobytes()
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        return image.resize(size, reducing_gap=2) if with_picture else None

    def _predict(self, images: Iterable[Image.Image]) -> Iterator[tuple[Tensor, str | None]]:
        """Yield each image's probabilities and verdict."""
        if self._precision is None:
            return ((row, None) for row in self._model.probabilities(images))

        def signed(features: Features) -> Features:
            if self._model.require_examples().why_unnamed:
                self._signatures += _signatures(features).numpy().tobytes()
            return features

        predictions = self._model.predict_features(map(signed, self._model.embed(images)), self._precision)
        return ((prediction.probabilities, prediction.verdict.value) for prediction in predictions)

    def measure(self) -> Evaluation:
        records, examples, classes = self._records, self._model.examples, torch.tensor(self.classes)
        probabilities = torch.frombuffer(self._probabilities, dtype=torch.float64).view(len(records), -1)
        known, right = classes >= 0, probabilities.argmax(1) == classes
        fitted = torch.tensor([record.fingerprint in self._fitted for record in records])
        bursts, copies = self._near_copies(classes)
        groups = [record.group for record in records]
        bursts_in_groups = within_groups(bursts.numpy(), groups)
        clusters = connect([record.fingerprint for record in records], groups, bursts_in_groups.tolist())
        new, strangers = known & ~fitted & ~copies, ~known & ~fitted
        held_out = bool(new.any())
        counted = new if held_out else known

        def answers(mask: Tensor) -> list[Mistake]:
            return list(compress(self._answers, mask.tolist()))

        def share(mask: Tensor) -> metrics.Share | None:
            return metrics.share(right[mask], clusters[mask])

        overlap = verdicts = None
        if examples and self._precision is not None:
            example_groups = {record.group for record in examples.records} - {None}
            related = new & torch.tensor([group in example_groups for group in groups])
            overlap = Overlap(
                examples=[answer.name for answer in answers(fitted)],
                near_copies=[answer.name for answer in answers(copies & ~fitted)],
                same_group=[answer.name for answer in answers(related)],
                with_examples=share(known) if held_out and not known.equal(new) else None,
                without_related=share(new & ~related) if related.any() else None,
            )
            sure = torch.tensor([answer.verdict == "sure" for answer in self._answers])
            verdicts = VerdictFigures(
                precision=self._precision,
                known_classes=Counter(answer.verdict for answer in answers(counted)),
                unknown_classes=Counter(answer.verdict for answer in answers(strangers)),
                sure=share(sure & (counted | strangers)),
            )
        scored = metrics.ScoredImages(probabilities[counted], classes[counted], clusters[counted])
        figures = [metrics.class_figures(scored, n, label) for n, label in enumerate(self._model.classes)]
        recalls, overall = [row.recall for row in figures if row.recall is not None], share(counted)
        assert overall
        return Evaluation(
            accuracy=overall.accuracy,
            interval=overall.interval if held_out else None,
            images=overall.images,
            right=overall.right,
            independent=len(scored.clusters.unique()),
            held_out=held_out,
            balanced_accuracy=sum(recalls) / len(recalls),
            classes=figures,
            confusion=metrics.confusion(scored).tolist(),
            calibration=metrics.calibration(scored),
            verdicts=verdicts,
            overlap=overlap,
            near_copies=[[records[n].name for n in burst] for burst in listed_sets(bursts_in_groups)],
            unknown_classes=_unknown_classes(answers(strangers)),
            mistakes=sorted(answers(counted & ~right), key=lambda answer: -answer.probability),
            strangers=sorted(answers(strangers), key=lambda answer: -answer.probability),
        )

    def _near_copies(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Return a number that each image shares with its near copies, and a mask of the examples' copies."""
        model, examples = self._model, self._model.examples
        thumbnails = torch.frombuffer(self._thumbnails, dtype=torch.uint8).view(-1, THUMBNAIL, THUMBNAIL)
        names = [record.name for record in self._records]
        if examples and not examples.why_unnamed:
            settled, labels = len(examples.records), examples.support(model.bursts).labels
            names = [record.name for record in examples.records] + names
            thumbnails, labels = torch.cat([examples.thumbnails, thumbnails]), torch.cat([labels, classes])
            bursts = find_bursts(thumbnails, labels, names, settled=settled)
            return bursts[settled:], torch.isin(bursts[settled:], bursts[:settled])
        bursts, copies = find_bursts(thumbnails, classes, names), torch.zeros(len(names), dtype=torch.bool)
        if examples:
            signatures = torch.frombuffer(self._signatures, dtype=torch.float32).view(len(names), -1)
            copies = _copies_by_signature(signatures, classes, examples, model.bursts)
        return bursts, torch.isin(bursts, bursts[copies])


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
    for number in classes[classes >= 0].unique():
        in_class = support.labels == number
        neighbours = in_class if len(support.bursts[in_class].unique()) > 1 else torch.ones_like(in_class)
        same_burst = support.bursts[in_class, None] == support.bursts[neighbours]
        points = of_examples[in_class]
        spacing = torch.cdist(points, of_examples[neighbours]).masked_fill(same_burst, torch.inf).amin(1)
        for chunk in (classes == number).nonzero()[:, 0].split(_COMPARED_AT_ONCE):
            copies[chunk] = (torch.cdist(signatures[chunk], points) < _COPY_DISTANCE * spacing).any(1)
    return copies


def _unknown_classes(strangers: Iterable[Mistake]) -> list[UnknownClass]:
    """Return the classes that the model doesn't know, the largest first."""
    by_label = defaultdict[Label, list[Mistake]](list)
    for answer in strangers:
        by_label[answer.label].append(answer)
    return [
        UnknownClass(
            label=label,
            images=len(answers),
            taken_for=Counter(answer.predicted for answer in answers).most_common(1)[0][0],
            caught=sum(answer.verdict == "unknown" for answer in answers) if answers[0].verdict else None,
        )
        for label, answers in sorted(by_label.items(), key=lambda pair: -len(pair[1]))
    ]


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
