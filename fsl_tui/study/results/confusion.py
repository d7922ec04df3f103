"""Why a run failed: its accuracy by class, the classes that it mixed up, and its hardest episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sqlmodel import Session

from fsl_tui.core.answers import Answers
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices
from fsl_tui.storage.db import datasets, outcomes, reading
from fsl_tui.storage.db.reading import RunRecord
from fsl_tui.storage.db.tables import Run


@dataclass(frozen=True)
class ClassPair:
    """Two classes that were in an episode together, or a class and itself."""

    true: str
    predicted: str
    queries: int  # of `true` that were given `predicted`
    offered: int  # of `true` whose episode also had `predicted`

    @property
    def rate(self) -> float:
        return self.queries / self.offered


@dataclass(frozen=True)
class ClassResult:
    name: str
    episodes: int
    queries: int
    correct: int
    mistake: ClassPair | None  # the commonest

    @property
    def accuracy(self) -> float | None:
        """The accuracy, or None for a class without queries, which an imbalanced episode may have."""
        return self.correct / self.queries if self.queries else None


@dataclass(frozen=True)
class RankedEpisode:
    rank: int
    number: int
    accuracy: float
    classes: list[str]
    mistake: ClassPair | None  # the commonest


@dataclass(frozen=True, eq=False)
class Confusion:
    record: RunRecord
    answers: Answers
    names: Sequence[str]  # of all the target's classes

    @cached_property
    def pairs(self) -> list[ClassPair]:
        """Each pair of classes that shared an episode, in the order of the classes' names."""
        return self._pairs(self.answers)

    @cached_property
    def mistakes(self) -> list[ClassPair]:
        """The pairs of different classes that were confused, the commonest first."""
        return _mistakes(self.pairs)

    @cached_property
    def classes(self) -> list[ClassResult]:
        """The classes that were in an episode, the hardest first."""
        right = {pair.true: pair for pair in self.pairs if pair.true == pair.predicted}
        commonest = {pair.true: pair for pair in reversed(self.mistakes)}
        results = []
        for number, episodes in np.transpose(np.unique(self.answers.classes, return_counts=True)).tolist():
            correct = right.get(name := self.names[number], ClassPair(name, name, 0, 0))
            results.append(ClassResult(name, episodes, correct.offered, correct.queries, commonest.get(name)))
        return sorted(results, key=lambda row: (row.accuracy is None, row.accuracy or 0, -row.queries))

    def episodes(self) -> Iterator[RankedEpisode]:
        """Yield the episodes, the hardest first."""
        accuracies = self.record.accuracies
        for rank, number in enumerate(np.argsort(accuracies, kind="stable").tolist(), 1):
            names = [self.names[index] for index in self.answers.classes[number]]
            mistake = next(iter(_mistakes(self._pairs(self.answers.part(number, number + 1)))), None)
            yield RankedEpisode(rank, number, float(accuracies[number]), names, mistake)

    def _pairs(self, episodes: Answers) -> list[ClassPair]:
        """Sum the episodes' way x way confusion matrices by pair of classes."""
        members, counts, size = episodes.classes, episodes.counts, len(self.names)  # both (episodes, way)
        way = members.shape[1]
        rows = np.arange(counts.size).repeat(counts.ravel())  # each query's row in the stacked matrices
        matrices = np.bincount(rows * way + episodes.given, minlength=counts.size * way)
        codes, pair = np.unique(members[:, :, None] * size + members[:, None, :], return_inverse=True)

        def summed(cells: Indices) -> list[int]:
            return list(map(int, np.bincount(pair.ravel(), cells)))

        return [
            ClassPair(self.names[code // size], self.names[code % size], queries, offered)
            for code, queries, offered in zip(
                codes.tolist(), summed(matrices), summed(counts.repeat(way)), strict=True
            )
            if offered
        ]


def _mistakes(pairs: list[ClassPair]) -> list[ClassPair]:
    wrong = (pair for pair in pairs if pair.queries and pair.true != pair.predicted)
    return sorted(wrong, key=lambda pair: (-pair.queries, pair.offered))


def read(session: Session, run_id: int) -> Confusion:
    record = finished(session, run_id)
    stored, content = outcomes.read_answers(session, record.job.id), record.run.target_hash
    if stored is None:
        raise InputError(
            f"Run {run_id} was scored before each query's answer was kept. "
            f"`fsl-tui confusion {run_id} --rescore` scores it again to get them."
        )
    if (info := datasets.infos(session.connection(), [content]).get(content)) is None:
        raise InputError(f"The class names of {record.run.target} aren't here. Add that dataset again.")
    return Confusion(record, stored, info.class_names)


def finished(session: Session, run_id: int) -> RunRecord:
    """Return a run's record, or refuse if it isn't finished."""
    if not 0 < run_id < 2**63 or session.get(Run, run_id) is None:
        raise InputError(f"There is no run {run_id}. `fsl-tui results` lists them.")
    record = reading.record(session, run_id)
    if not len(record.accuracies):
        raise InputError(
            f"Run {run_id} has no answers: its job, number {record.job.id}, is {record.job.state}."
        )
    return record
