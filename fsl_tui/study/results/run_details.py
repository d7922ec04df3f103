"""One run in full: its episodes, its training, and the images that it got wrong."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.episodes import target_episodes
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.statistics import Estimate, paired_gain
from fsl_tui.storage.db.reading import RunRecord, RunState
from fsl_tui.storage.workspace import Files
from fsl_tui.study.results.labels import TRANSDUCTIVE

_WITHOUT_SOURCE = {
    Regime.UNTRAINED: "Untrained",
    Regime.NO_PT: "No-PT",
    Regime.PUBLISHED: "Published",
    Regime.OUTSIDE: "Outside",
}


class _Scoring(BaseModel):
    """The part of a scoring job's specification that says which episodes it was tested on."""

    episodes: TargetEpisodes


@dataclass(frozen=True)
class QueryAnswer:
    image: NDArray[np.uint8]
    given: str  # the class that the query was put in


@dataclass(frozen=True)
class EpisodeClass:
    name: str
    example: NDArray[np.uint8]  # one of its support images
    answers: list[QueryAnswer]  # the wrong ones first

    @property
    def wrong(self) -> int:
        return sum(answer.given != self.name for answer in self.answers)


@dataclass(frozen=True)
class HardEpisode:
    number: int
    accuracy: float
    classes: list[EpisodeClass]  # the one with the most wrong answers first


@dataclass(frozen=True)
class Paired:
    difference: Estimate  # in points
    points: NDArray[np.float64]  # the same, by episode


@dataclass(frozen=True)
class OtherRun:
    """Another finished run on the same episodes, named by how it differs."""

    run_id: int
    name: str
    learner: LearnerName | None  # where that is another


def hardest_episodes(record: RunRecord, files: Files) -> list[HardEpisode]:
    """Return the episodes whose predictions were kept, with their images, the worst first."""
    try:
        data = ImageSet.open(files.dataset(record.key.target.contents[0]))
    except (OSError, ValueError, EOFError):
        raise InputError(f"The images of {record.key.target} are no longer in this workspace.") from None
    predicted = {int(number): answers for number, answers in json.loads(record.worst).items()}
    episodes = target_episodes(data, _episodes(record), list(predicted))
    hardest = []
    for row, (number, answers) in enumerate(predicted.items()):
        names = [data.info.class_names[c] for c in episodes.classes[row]]
        classes = []
        for c, name in enumerate(names):
            asked = sorted(
                zip(episodes.query[row, c], answers[c], strict=False), key=lambda pair: pair[1] == c
            )
            queries = [QueryAnswer(data.images[image], names[given]) for image, given in asked]
            classes.append(EpisodeClass(name, data.images[episodes.support[row, c, 0]], queries))
        hardest.append(
            HardEpisode(number, record.accuracies[number], sorted(classes, key=lambda c: -c.wrong))
        )
    return hardest


def rivals(record: RunRecord, on_same_episodes: Iterable[RunState]) -> list[OtherRun]:
    """Return the runs to compare a run with: its baselines, the same run by other learners, then the rest."""
    ours = record.key

    def unlikeness(other: RunState) -> tuple[bool, ...]:
        key = other.key
        unrelated = key.learner != ours.learner and replace(key, learner=ours.learner) != ours
        other_setting = other.run.setting_id != record.run.setting_id
        return (
            other_setting,
            unrelated,
            key.source is not None,
            key.source != ours.source,
            key.variant != ours.variant,
        )

    def describe(other: RunState) -> OtherRun:
        key = other.key
        words = [str(key.source or _WITHOUT_SOURCE[key.regime])]
        words += [str(key.variant)] * (key.variant not in (None, ours.variant))
        words += [f"{key.recipe} {'IDA' if key.ida else 'recipe'}"] * bool(key.recipe)
        words += [f"setting {other.run.setting_id}"] * (other.run.setting_id != record.run.setting_id)
        learner = None if key.learner == ours.learner else key.learner
        return OtherRun(other.run.id, ", ".join(words) + f" ({TRANSDUCTIVE})" * other.transductive, learner)

    finished = (other for other in on_same_episodes if other.score and other.run.job_id != record.run.job_id)
    return list(map(describe, sorted(finished, key=unlikeness)))


def paired(first: RunRecord, second: RunRecord) -> Paired:
    """Return `first` minus `second` on the episodes that both have. Refuse runs on different episodes."""
    ours, theirs = (_episodes(record).model_copy(update={"count": 1}) for record in (first, second))
    if ours != theirs:
        raise InputError("These runs met different episodes. Compare runs of one target, way, shot and seed.")
    difference = paired_gain(first.accuracies, second.accuracies)
    return Paired(difference, 100 * (first.accuracies[: difference.n] - second.accuracies[: difference.n]))


def _episodes(record: RunRecord) -> TargetEpisodes:
    return _Scoring.model_validate_json(record.job.spec).episodes
