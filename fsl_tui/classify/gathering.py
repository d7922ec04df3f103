"""From images to what a model keeps of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from fsl_tui.classify.embeddings import Embeddings
from fsl_tui.classify.examples import Labelled, Named, Unlabelled, check_size, name_left_out
from fsl_tui.core.classifier.copies import thumbnail
from fsl_tui.core.classifier.examples import USERS, Example, Examples, Label, Pool
from fsl_tui.core.classifier.features import Features
from fsl_tui.core.classifier.members import Ensemble
from fsl_tui.core.errors import InputError
from fsl_tui.core.feedback import Feedback, Notify
from fsl_tui.core.images.pixels import standardise
from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE


@dataclass(frozen=True)
class Gatherer:
    ensemble: Ensemble
    embeddings: Embeddings
    feedback: Feedback

    def examples(self, given: Labelled) -> Examples:
        """All that can be read, as they come."""
        records: list[Example] = []
        thumbnails: list[Tensor] = []

        def noted() -> Iterator[Image.Image]:
            for named in given.images:
                self.feedback.progress("Looking at the examples", len(records), len(given.labels))
                records.append(record_of(named))
                thumbnails.append(thumbnail(named.image))
                yield named.image

        features = self._embedded(noted(), len(given.labels))
        if not records:
            raise InputError("No example could be read.")
        return Examples(records, features, torch.stack(thumbnails))

    def pool(self, given: Unlabelled | None, kind: str) -> Pool | None:
        if given is None:
            return None
        marks: list[int] = []

        def noted() -> Iterator[Image.Image]:
            for image in given.images:
                self.feedback.progress(f"Looking at the {kind} images", len(marks), given.count)
                marks.append(fingerprint(image))
                yield image

        return Pool(marks, self._embedded(noted(), given.count))

    def _embedded(self, images: Iterable[Image.Image], most: int) -> Features:
        features: Features = {}
        done = 0
        for batch in self.embeddings.batches(self.ensemble, map(self.ensemble.prepare, images)):
            features = features or {key: own.new_empty(most, own.shape[1]) for key, own in batch.items()}
            for key, own in batch.items():
                features[key][done : done + len(own)] = own
            done += len(own)
        return {key: values[:done] for key, values in features.items()}


def fingerprint(image: Image.Image) -> int:
    return standardise(image, DEFAULT_IMAGE_SIZE).fingerprint


def record_of(named: Named) -> Example:
    name, label, image, group, origin = named
    return Example.model_construct(
        name=name, label=label, fingerprint=fingerprint(image), group=group, origin=origin
    )


def without_copies(records: Sequence[Example], labels: set[Label], notify: Notify) -> list[int]:
    """The numbers of the first of each image, less those that are also under another label.

    A label of the user's overrules a guess. The numbers are in an order of their own, so that the same images
    give the same model.
    """
    users = {own.fingerprint for own in records if own.origin in USERS}
    first = {
        (own.label, own.fingerprint): number
        for number, own in reversed(list(enumerate(records)))
        if own.origin in USERS or own.fingerprint not in users
    }
    labels_of = Counter(mark for _, mark in first)
    kept = [number for (_, mark), number in sorted(first.items()) if labels_of[mark] == 1]
    name_left_out(
        [
            f"{own.name} ({'a copy' if labels_of[own.fingerprint] == 1 else 'also under another label'})"
            for own in map(records.__getitem__, sorted(set(range(len(records))) - set(kept)))
        ],
        notify,
    )
    left = [records[number].label for number in kept]
    if lost := sorted(labels - set(left), key=str):
        notify(f"No usable image is left for {', '.join(map(str, lost))}, so the classifier won't know it.")
    check_size(left)
    return kept
