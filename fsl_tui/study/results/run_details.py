"""One run in full: its episodes, its training, and the images that it got wrong."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fsl_tui.core import stats
from fsl_tui.core.datasets.dataset import ImageSet
from fsl_tui.core.engine.episodes import target_episodes
from fsl_tui.core.errors import InputError
from fsl_tui.core.specs.choices import Regime
from fsl_tui.core.specs.jobs import TargetEpisodes
from fsl_tui.core.specs.runs import LearnerName
from fsl_tui.core.stats import Estimate
from fsl_tui.storage.files import Files
from fsl_tui.storage.reading import RunRecord, RunState
from fsl_tui.study.results.labels import TRANSDUCTIVE

_WITHOUT_SOURCE = {
    Regime.UNTRAINED: "Untrained",
    Regime.NO_PT: "No-PT",
    Regime.PUBLISHED: "Published",
    Regime.OUTSIDE: "Outside",
}


class _Scoring(BaseModel):
    """The part of a scoring job's specification that says which episodes it met."""

    episodes: TargetEpisodes


@dataclass(frozen=True)
class Answer:
    image: NDArray[np.uint8]
    given: str  # the class that the query was put in


@dataclass(frozen=True)
class EpisodeClass:
    name: str
    example: NDArray[np.uint8]  # one of its support images
    answers: list[Answer]  # the wrong ones first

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
class Rival:
    """Another finished run on the same episodes, named by how it differs."""

    run_id: int
    name: str
    learner: LearnerName | None  # where that is another


def hardest_episodes(record: RunRecord, files: Files) -> list[HardEpisode]:
    """The worst first."""
    try:
        data = ImageSet.open(files.dataset(record.key.target.contents[0]))
    except (OSError, ValueError, EOFError):
        raise InputError(f"The images of {record.key.target} are no longer in this workspace.") from None
    predicted = {int(number): answers for number, answers in json.loads(record.worst).items()}
    episodes = target_episodes(data, _episodes(record), list(predicted))
    found = []
    for row, (number, answers) in enumerate(predicted.items()):
        names = [data.info.class_names[c] for c in episodes.classes[row]]
        classes = []
        for c, name in enumerate(names):
            asked = sorted(
                zip(episodes.query[row, c], answers[c], strict=False), key=lambda pair: pair[1] == c
            )
            own = [Answer(data.images[image], names[given]) for image, given in asked]
            classes.append(EpisodeClass(name, data.images[episodes.support[row, c, 0]], own))
        found.append(HardEpisode(number, record.accuracies[number], sorted(classes, key=lambda c: -c.wrong)))
    return found


def rivals(record: RunRecord, on_same_episodes: Iterable[RunState]) -> list[Rival]:
    """The run's baselines, the same run by other learners, and then the rest, the most alike first."""
    me = record.key

    def unlikeness(item: RunState) -> tuple[bool, ...]:
        run = item.key
        foreign = run.learner != me.learner and replace(run, learner=me.learner) != me
        elsewhere = item.run.setting_id != record.run.setting_id
        return elsewhere, foreign, run.source is not None, run.source != me.source, run.variant != me.variant

    def rival(item: RunState) -> Rival:
        run = item.key
        words = [str(run.source or _WITHOUT_SOURCE[run.regime])]
        words += [str(run.variant)] * (run.variant not in (None, me.variant))
        words += [f"{run.recipe} {'IDA' if run.ida else 'recipe'}"] * bool(run.recipe)
        words += [f"setting {item.run.setting_id}"] * (item.run.setting_id != record.run.setting_id)
        learner = None if run.learner == me.learner else run.learner
        return Rival(item.run.id, ", ".join(words) + f" ({TRANSDUCTIVE})" * item.transductive, learner)

    finished = (item for item in on_same_episodes if item.score and item.run.job_id != record.run.job_id)
    return list(map(rival, sorted(finished, key=unlikeness)))


def paired(first: RunRecord, second: RunRecord) -> Paired:
    """`first` less `second`, on the episodes that both have."""
    ours, theirs = (_episodes(record).model_copy(update={"count": 1}) for record in (first, second))
    if ours != theirs:
        raise InputError("These runs met different episodes. Compare runs of one target, way, shot and seed.")
    difference = stats.paired_gain(first.accuracies, second.accuracies)
    return Paired(difference, 100 * (first.accuracies[: difference.n] - second.accuracies[: difference.n]))


def _episodes(record: RunRecord) -> TargetEpisodes:
    return _Scoring.model_validate_json(record.job.spec).episodes
