"""All that a model keeps of its examples: enough to fit it again, with more of them, without the images."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import BaseModel, StrictBool, StrictFloat, StrictInt, StrictStr
from torch import Tensor

from fsl_tui.core.classifier.copies import near_copies
from fsl_tui.core.classifier.features import Features, joined, rows
from fsl_tui.core.classifier.head import Support
from fsl_tui.core.datasets.items import Origin

Label = StrictStr | StrictInt | StrictFloat | StrictBool
USERS = (Origin.INDEPENDENT, Origin.CORRECTED)  # the origins of labels that the user gave


class Example(BaseModel, frozen=True):
    name: str = "(name not kept)"  # a model's file holds neither this nor the group
    label: Label
    fingerprint: int  # as `data add` takes it
    group: str | None = None  # such as a patient, whose images are held out together
    origin: Origin = Origin.INDEPENDENT


@dataclass(frozen=True)
class Pool:
    """Images that have no class."""

    fingerprints: list[int]
    features: Features

    def __len__(self) -> int:
        return len(self.fingerprints)


def pooled(*pools: Pool | None, without: Collection[int] = ()) -> Pool | None:
    """Each image once, in an order that doesn't depend on how they were given."""
    present = [pool for pool in pools if pool]
    numbers = {mark: n for n, mark in enumerate(mark for pool in present for mark in pool.fingerprints)}
    if not (marks := sorted(numbers.keys() - set(without))):
        return None
    features = joined(*(pool.features for pool in present))
    return Pool(marks, rows(features, torch.tensor([numbers[mark] for mark in marks])))


@dataclass(frozen=True)
class Examples:
    records: list[Example]
    features: Features
    thumbnails: Tensor  # (images, side, side), for finding near copies
    names: Tensor | None = None  # each class's name as SigLIP 2 reads it, in the order of `classes`
    unlabelled: Pool | None = None
    others: Pool | None = None  # examples of "none of these"
    why_unnamed: str = ""  # why names and groups are absent and thumbnails blank, if they are

    @classmethod
    def of(cls, *parts: "Examples") -> "Examples":
        """Their labelled images together."""
        return cls(
            [record for part in parts for record in part.records],
            joined(*(part.features for part in parts)),
            torch.cat([part.thumbnails for part in parts]),
        )

    def only(self, numbers: Sequence[int]) -> "Examples":
        """Those labelled images, and nothing else."""
        which = torch.tensor(numbers, dtype=torch.long)
        return Examples(
            [self.records[n] for n in numbers], rows(self.features, which), self.thumbnails[which]
        )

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
        return len({record.group.casefold() for record in self.records if record.group})

    @property
    def version(self) -> str:
        """A hash of the examples. The thumbnails in it keep anyone from trying out names against it."""
        facts = ascii([self.labels, [(record.name, record.group) for record in self.records]])
        return hashlib.sha256(facts.encode() + self.thumbnails.numpy().tobytes()).hexdigest()[:16]

    def having(self, *origins: Origin) -> Tensor:
        """Mark the examples whose labels have one of these origins."""
        return torch.tensor([record.origin in origins for record in self.records])

    def support(self, bursts: Tensor | None = None) -> Support:
        """Near copies are looked for, unless `bursts` has them."""
        numbers = {label: number for number, label in enumerate(self.classes)}
        labels = torch.tensor([numbers[record.label] for record in self.records])
        if bursts is None:
            names, groups = zip(*((record.name, record.group) for record in self.records), strict=True)
            bursts = near_copies(self.thumbnails, labels, names, groups)
        unlabelled, others = (pool.features if pool else None for pool in (self.unlabelled, self.others))
        return Support(self.features, labels, bursts, self.names, unlabelled, others)

    def clusters(self, bursts: Tensor) -> Tensor:
        """A number for each image. Those of one group or one burst share it."""
        first: dict[tuple[str, object], int] = {}
        pairs = [
            (number, first.setdefault(key, number))
            for number, (record, burst) in enumerate(zip(self.records, bursts.tolist(), strict=True))
            for key in (("burst", burst), ("group", record.group and record.group.casefold()))
            if key[1] is not None
        ]
        return _connected(torch.tensor(pairs), len(self.records))


def _connected(pairs: Tensor, images: int) -> Tensor:
    from scipy.sparse import coo_array  # `predict` needn't pay for the import
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs)), tuple(pairs.T.numpy())), shape=(images, images))
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()
