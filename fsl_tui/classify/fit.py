"""Fit a classifier: build its members, embed the examples, and weigh the members on them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.class_names import embed_class_names
from fsl_tui.classify.ensemble import MemberChoice, build_ensemble
from fsl_tui.classify.examples import LabelledImages, UnlabelledImages, check_size, report_left_out
from fsl_tui.core.classifier.examples import (
    USER_ORIGINS,
    Example,
    Examples,
    ImagePool,
    Label,
    fingerprint,
    merge_pools,
    thumbnail,
)
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.classifier.model import Model, SuspectLabel
from fsl_tui.core.device_errors import memory_reported
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.images.scale import PixelScale
from fsl_tui.core.networks.feature_cache import FeatureCache
from fsl_tui.storage.workspace import Files


def fit(
    files: Files,
    labelled: LabelledImages,
    choice: MemberChoice,
    feedback: Feedback,
    unlabelled: UnlabelledImages | None = None,
    others: UnlabelledImages | None = None,
) -> tuple[Model, list[SuspectLabel]]:
    """Return a new model, and the examples that look mislabelled. `others` belong to none of the classes."""
    check_size(labelled.labels)
    fitter = Fitter(files, build_ensemble(files, choice, feedback), feedback)
    examples = replace(
        fitter.embed_examples(labelled),
        unlabelled=fitter.embed_pool(unlabelled, "unlabelled"),
        others=fitter.embed_pool(others, "other"),
    )
    examples = fitter.clean(examples, labelled.labels)  # rebound, so that the first features can be freed
    return fitter.fit(examples, labelled.scale)


class Fitter:
    """The steps of fitting, in their order. `model update` and the labelling session take them too."""

    def __init__(self, files: Files, ensemble: Ensemble, feedback: Feedback) -> None:
        self._files, self._ensemble, self._feedback = files, ensemble, feedback
        self._cache = FeatureCache(files.embeddings)

    def embed_examples(self, labelled: LabelledImages) -> Examples:
        """Embed every image that can be read, in the given order."""
        records: list[Example] = []
        thumbnails: list[Tensor] = []

        def images() -> Iterator[Image.Image]:
            for example in labelled.images:
                self._feedback.progress("Looking at the examples", len(records), len(labelled.labels))
                records.append(example.record())
                thumbnails.append(thumbnail(example.image))
                yield example.image

        features = self._embed(images(), len(labelled.labels))
        if not records:
            raise InputError("No example could be read.")
        return Examples(records, features, torch.stack(thumbnails))

    def embed_pool(self, unlabelled: UnlabelledImages | None, kind: str) -> ImagePool | None:
        """Embed images that have no class. `kind` names them in the progress bar."""
        if unlabelled is None:
            return None
        fingerprints: list[int] = []

        def images() -> Iterator[Image.Image]:
            for image in unlabelled.images:
                self._feedback.progress(f"Looking at the {kind} images", len(fingerprints), unlabelled.count)
                fingerprints.append(fingerprint(image))
                yield image

        return ImagePool(fingerprints, self._embed(images(), unlabelled.count))

    def clean(self, embedded: Examples, labels: Iterable[Label]) -> Examples:
        """Keep each image once and in one role, and add the classes' names.

        `labels` are the classes that the user meant. A note names any that is left without an image.
        """
        notify = self._feedback.notify
        examples = embedded.only(_distinct_examples(embedded.records, set(labels), notify))
        taken = {record.fingerprint for record in embedded.records}
        others = merge_pools(embedded.others, without=taken)
        unlabelled = merge_pools(
            embedded.unlabelled, without=taken.union(others.fingerprints if others else ())
        )
        pools = (("unlabelled", embedded.unlabelled, unlabelled), ("other", embedded.others, others))
        for kind, given, kept in pools:
            if given is not None and not kept:
                notify(f"The {kind} images add nothing: each is unreadable, or is already an example.")
        names = embed_class_names(self._files, self._ensemble, examples.classes, self._feedback)
        return replace(examples, names=names, unlabelled=unlabelled, others=others)

    def fit(self, examples: Examples, scale: PixelScale) -> tuple[Model, list[SuspectLabel]]:
        """Fit a model on cleaned examples, and return it with those that look mislabelled."""
        self._feedback.progress("Cross-validating", 0, None)
        with memory_reported("fitting"):
            return Model.fit(self._ensemble, examples, scale=scale)

    def _embed(self, images: Iterable[Image.Image], most: int) -> Features:
        """Embed up to `most` images into tensors that are allocated once, since joining would copy them."""
        features: Features = {}
        done = 0
        for batch in self._ensemble.batches(map(self._ensemble.prepare, images), self._cache):
            features = features or {key: rows.new_empty(most, rows.shape[1]) for key, rows in batch.items()}
            for key, rows in batch.items():
                features[key][done : done + len(rows)] = rows
            done += len(rows)
        return {key: rows[:done] for key, rows in features.items()}


def _distinct_examples(records: Sequence[Example], labels: Collection[Label], notify: Notify) -> list[int]:
    """Return the number of the first copy of each image, leaving out images that have two labels.

    A label that the user gave overrules a guess. The numbers are sorted by label and fingerprint, so that the
    same images give the same model in any order.
    """
    labelled_by_user = {record.fingerprint for record in records if record.origin in USER_ORIGINS}
    first_copy: dict[tuple[Label, int], int] = {}
    for number, record in enumerate(records):
        if record.origin in USER_ORIGINS or record.fingerprint not in labelled_by_user:
            first_copy.setdefault((record.label, record.fingerprint), number)
    label_counts = Counter(image for _, image in first_copy)
    kept = [number for (_, image), number in sorted(first_copy.items()) if label_counts[image] == 1]

    dropped = []
    for number in sorted(set(range(len(records))) - set(kept)):
        reason = "a copy" if label_counts[records[number].fingerprint] == 1 else "also under another label"
        dropped.append(f"{records[number].name} ({reason})")
    report_left_out(dropped, notify)
    kept_labels = [records[number].label for number in kept]
    if lost := sorted(set(labels) - set(kept_labels), key=str):
        notify(f"No usable image is left for {', '.join(map(str, lost))}, so the classifier won't know it.")
    check_size(kept_labels)
    return kept
