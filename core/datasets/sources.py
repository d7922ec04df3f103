"""The sources of pre-training: pools of datasets, and when a source is too close to its target.

A source is one dataset, or a pool of several. Each episode of a pool comes from one of its datasets, drawn
with equal probability. The whole pool has the budget of one source.

Two datasets overlap if they have the same recorded origin, or if over 1% of the smaller one is identical in
the other. Such a pair is infeasible, and not OOD-PT.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fsl_tui.core.datasets.dataset import Dataset, marked
from fsl_tui.core.quantities import count
from fsl_tui.core.specs.runs import JOIN, DataName

MAX_SHARED = 0.01  # of the smaller dataset


@dataclass(frozen=True)
class SourcePool:
    members: tuple[Dataset, ...]  # in the order of their names

    @classmethod
    def of(cls, datasets: Iterable[Dataset]) -> "SourcePool":
        return cls(tuple(sorted(set(datasets), key=lambda dataset: dataset.name.casefold())))

    @property
    def name(self) -> str:
        return JOIN.join(member.name for member in self.members)

    @property
    def in_runs(self) -> DataName:
        names, contents = zip(*((member.name, member.info.content) for member in self.members), strict=True)
        return DataName(names, contents, self.generated)

    @property
    def generated(self) -> bool:
        return any(member.provenance.generated for member in self.members)

    @property
    def shown(self) -> str:
        return marked(self.name, self.generated)


def overlap(a: Dataset, b: Dataset, fingerprints: Callable[[Dataset], NDArray[np.uint64]]) -> str | None:
    """Return how two datasets overlap, in words, or None if they don't."""
    if a.provenance.origin is not None and a.provenance.origin == b.provenance.origin:
        return f"{a.name} and {b.name} both come from {a.provenance.origin}"
    ours, theirs = fingerprints(a), fingerprints(b)
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    if shared > MAX_SHARED * min(len(ours), len(theirs)):
        return f"{a.name} and {b.name} share {count(shared, 'identical image')}"
    return None
