"""Why a run failed: its accuracy by class, the classes that it mixed up, and its hardest episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sqlmodel import Session

from fsl_tui.core.engine.answers import Answers
from fsl_tui.core.errors import InputError
from fsl_tui.core.randomness import Indices
from fsl_tui.storage import answers, classes, reading
from fsl_tui.storage.reading import RunRecord


@dataclass(frozen=True)
class Pair:
    """Two classes that met in an episode, or a class and itself."""

    true: str
    predicted: str
    queries: int  # of `true` that were given `predicted`
    offered: int  # of `true` that could have been, since their episode had both

    @property
    def rate(self) -> float:
        return self.queries / self.offered


@dataclass(frozen=True)
class ClassResult:
    name: str
    episodes: int
    queries: int
    correct: int
    mistake: Pair | None  # its commonest

    @property
    def accuracy(self) -> float | None:
        """An imbalanced episode may have a class without queries."""
        return self.correct / self.queries if self.queries else None


@dataclass(frozen=True)
class RankedEpisode:
    rank: int
    number: int
    accuracy: float
    classes: list[str]
    mistake: Pair | None  # its commonest


@dataclass(frozen=True, eq=False)
class Confusion:
    record: RunRecord
    answers: Answers
    names: Sequence[str]  # of all the target's classes

    @cached_property
    def pairs(self) -> list[Pair]:
        """By the classes' names. Two that never met have none."""
        return self._pairs(self.answers)

    @cached_property
    def mistakes(self) -> list[Pair]:
        """The commonest first."""
        return _mistakes(self.pairs)

    @cached_property
    def classes(self) -> list[ClassResult]:
        """Those that were in an episode, the hardest first."""
        right = {pair.true: pair for pair in self.pairs if pair.true == pair.predicted}
        commonest = {pair.true: pair for pair in reversed(self.mistakes)}
        found = []
        for number, episodes in np.transpose(np.unique(self.answers.classes, return_counts=True)).tolist():
            own = right.get(name := self.names[number], Pair(name, name, 0, 0))
            found.append(ClassResult(name, episodes, own.offered, own.queries, commonest.get(name)))
        return sorted(found, key=lambda own: (own.accuracy is None, own.accuracy or 0, -own.queries))

    def episodes(self) -> Iterator[RankedEpisode]:
        """The hardest first."""
        whole, accuracies = self.answers, self.record.accuracies
        for rank, number in enumerate(np.argsort(accuracies, kind="stable").tolist(), 1):
            names = [self.names[own] for own in whole.classes[number]]
            mistake = next(iter(_mistakes(self._pairs(whole.part(number, number + 1)))), None)
            yield RankedEpisode(rank, number, float(accuracies[number]), names, mistake)

    def _pairs(self, of: Answers) -> list[Pair]:
        way, size = of.classes.shape[1], len(self.names)
        places = np.arange(of.counts.size).repeat(of.counts.ravel())
        given = np.bincount(places * way + of.given, minlength=of.counts.size * way)
        codes, which = np.unique(of.classes[:, :, None] * size + of.classes[:, None, :], return_inverse=True)

        def summed(by_meeting: Indices) -> list[int]:
            return list(map(int, np.bincount(which.ravel(), by_meeting)))

        return [
            Pair(self.names[code // size], self.names[code % size], queries, offered)
            for code, queries, offered in zip(
                codes.tolist(), summed(given), summed(of.counts.repeat(way)), strict=True
            )
            if offered
        ]


def _mistakes(pairs: list[Pair]) -> list[Pair]:
    wrong = (pair for pair in pairs if pair.queries and pair.true != pair.predicted)
    return sorted(wrong, key=lambda pair: (-pair.queries, pair.offered))


def read(session: Session, run_id: int) -> Confusion:
    record = finished(session, run_id)
    found, content = answers.read(session, record.job.id), record.run.target_hash
    if found is None:
        raise InputError(
            f"Run {run_id} was scored before each query's answer was kept. "
            f"`fsl-tui confusion {run_id} --rescore` scores it again to get them."
        )
    if (info := classes.infos(session.connection(), [content]).get(content)) is None:
        raise InputError(f"The class names of {record.run.target} aren't here. Add that dataset again.")
    return Confusion(record, found, info.class_names)


def finished(session: Session, run_id: int) -> RunRecord:
    if not (0 < run_id < 2**63 and answers.has_run(session, run_id)):
        raise InputError(f"There is no run {run_id}. `fsl-tui results` lists them.")
    record = reading.record(session, run_id)
    if not len(record.accuracies):
        raise InputError(
            f"Run {run_id} has no answers: its job, number {record.job.id}, is {record.job.state}."
        )
    return record
