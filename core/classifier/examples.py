"""What a model keeps of its examples: enough to fit it again, with more of them, without the images.

A *burst* is a set of near copies of one image, which counts as one image. A *cluster* joins the bursts that
share a group, such as a patient, and is held out as a whole.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, StrictBool, StrictFloat, StrictInt, StrictStr
from torch import Tensor

from fsl_tui.core.classifier.features import Features, joined, rows
from fsl_tui.core.classifier.head import SupportSet
from fsl_tui.core.datasets import versions
from fsl_tui.core.datasets.items import Origin
from fsl_tui.core.hashing import short_hash

Label = StrictStr | StrictInt | StrictFloat | StrictBool
USER_ORIGINS = (Origin.INDEPENDENT, Origin.CORRECTED)  # of the labels that the user gave
THUMBNAIL = versions.THUMBNAIL


class Example(BaseModel, frozen=True):
    name: str = "(name not kept)"  # a model's file holds neither this nor the group
    label: Label
    fingerprint: int  # the hash of its pixels, the same that `data add` takes
    group: str | None = None  # such as a patient, whose images are held out together
    origin: Origin = Origin.INDEPENDENT


def thumbnail(image: Image.Image) -> Tensor:
    """Return the small grey picture by which near copies are found."""
    return torch.from_numpy(versions.thumbnail(image))


@dataclass(frozen=True)
class ImagePool:
    """Embedded images that have no class."""

    fingerprints: list[int]
    features: Features

    def __len__(self) -> int:
        return len(self.fingerprints)


def merge_pools(*pools: ImagePool | None, without: Collection[int] = ()) -> ImagePool | None:
    """Return each image once, sorted so that the given order doesn't matter. None if none is left."""
    given = [pool for pool in pools if pool]
    places = {image: n for n, image in enumerate(image for pool in given for image in pool.fingerprints)}
    if not (kept := sorted(places.keys() - set(without))):
        return None
    features = joined(*(pool.features for pool in given))
    return ImagePool(kept, rows(features, torch.tensor([places[image] for image in kept])))


@dataclass(frozen=True)
class Examples:
    records: list[Example]
    features: Features
    thumbnails: Tensor  # (images, side, side)
    names: Tensor | None = None  # each class's name as SigLIP 2 reads it, in the order of `classes`
    unlabelled: ImagePool | None = None
    others: ImagePool | None = None  # examples of "none of these"
    why_unnamed: str = ""  # why names and groups are absent and thumbnails blank, if they are

    @classmethod
    def of(cls, *parts: "Examples") -> "Examples":
        """Join the labelled images of the parts. Their pools and class names are dropped."""
        return cls(
            [record for part in parts for record in part.records],
            joined(*(part.features for part in parts)),
            torch.cat([part.thumbnails for part in parts]),
        )

    def only(self, numbers: Sequence[int]) -> "Examples":
        """Return these labelled images, without the pools and class names."""
        which = torch.tensor(numbers, dtype=torch.long)
        return Examples(
            [self.records[n] for n in numbers], rows(self.features, which), self.thumbnails[which]
        )

    def without(self, members: Collection[str]) -> "Examples":
        """Return the same images without the features of these members."""

        def rest(features: Features) -> Features:
            return {key: values for key, values in features.items() if key.member not in members}

        unlabelled, others = (
            replace(pool, features=rest(pool.features)) if pool else None
            for pool in (self.unlabelled, self.others)
        )
        return replace(self, features=rest(self.features), unlabelled=unlabelled, others=others)

    @property
    def classes(self) -> list[Label]:
        return sorted({record.label for record in self.records})

    @property
    def labels(self) -> dict[int, Label | None]:
        """The label of each image, by its fingerprint. That of "none of these" is None."""
        others: dict[int, Label | None] = dict.fromkeys(self.others.fingerprints if self.others else ())
        return others | {record.fingerprint: record.label for record in self.records}

    @property
    def groups(self) -> int:
        """The number of groups."""
        return len({record.group.casefold() for record in self.records if record.group})

    @property
    def version(self) -> str:
        """A hash of the examples. It covers the thumbnails, so that it can't confirm a guessed name."""
        facts = ascii([self.labels, [(record.name, record.group) for record in self.records]])
        return short_hash(facts.encode() + self.thumbnails.numpy().tobytes(), 16)

    def support(self, bursts: Tensor | None = None) -> SupportSet:
        """Return what a head learns from. Near copies are searched for, unless `bursts` is given."""
        numbers = {label: number for number, label in enumerate(self.classes)}
        labels = torch.tensor([numbers[record.label] for record in self.records])
        if bursts is None:
            names, groups = zip(*((record.name, record.group) for record in self.records), strict=True)
            bursts = find_bursts(self.thumbnails, labels, names, groups)
        unlabelled, others = (pool.features if pool else None for pool in (self.unlabelled, self.others))
        return SupportSet(self.features, labels, bursts, self.names, unlabelled, others)


def find_bursts(
    thumbnails: Tensor,
    labels: Tensor,
    names: Sequence[str],
    groups: Sequence[str | None] = (),
    settled: int = 0,
) -> Tensor:
    """Number the images from 0 up, so that near copies share a number. See `versions.find_versions`."""
    firsts = versions.find_versions(thumbnails.numpy(), labels.numpy(), names, groups, settled=settled)
    numbers: Tensor = torch.from_numpy(firsts).unique(return_inverse=True)[1]
    return numbers


def connect(*columns: Sequence[Hashable]) -> Tensor:
    """Number the images so that equal values in any column share a number. None joins nothing."""
    from scipy.sparse import coo_array  # `predict` needn't pay for the import
    from scipy.sparse.csgraph import connected_components

    pairs: list[tuple[int, int]] = []
    for column in columns:
        first: dict[Hashable, int] = {}
        pairs += [(n, first.setdefault(value, n)) for n, value in enumerate(column) if value is not None]
    links = coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(len(columns[0]),) * 2)
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()
