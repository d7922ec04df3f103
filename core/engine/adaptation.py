"""In-domain adaptation (IDA, section 3.2): training on one test episode's support set alone.

IDA trains a fresh copy of the model for each test episode, in three stages. From random weights, the same
procedure is the No-PT baseline. Every stage is stored. The last one is the result, never the best. Adapting
on all 4,000 test episodes would take 12 million updates per cell, so only the first `--adapt-episodes` are
used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fsl_tui.core.answers import score
from fsl_tui.core.device_errors import what_ran_out
from fsl_tui.core.device_images import DeviceImages
from fsl_tui.core.devices import Compute
from fsl_tui.core.engine.evaluation import by_method
from fsl_tui.core.engine.features import EpisodeFeatures, read
from fsl_tui.core.episodes import Episodes
from fsl_tui.core.learners.adaptations.episodic import EpisodicRecipe
from fsl_tui.core.learners.adaptations.outside import OutsideRecipe
from fsl_tui.core.learners.learner import Learner
from fsl_tui.core.monitor import Monitor, State
from fsl_tui.core.parts.loading import load
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import Adaptation, Reading
from fsl_tui.core.specs.outcomes import Scores
from fsl_tui.core.specs.parts import Outside, PartKind

# How many episodes are adapted at once. A CPU gains nothing by it.
MOST_STACKED = {"cpu": 1, "cuda": 32, "mps": 1}


@dataclass(frozen=True)
class Adapted:
    scores: Scores  # by the method's own rule
    features: Tensor | None  # if they were asked for: of the last stage, as EpisodeFeatures.by_slot


def recipe_for(spec: Adaptation, stored: Path | None = None) -> EpisodicRecipe | OutsideRecipe:
    part = load(PartKind.ADAPTATION, spec.recipe, stored, spec.settings)
    if isinstance(spec.recipe, Outside):
        return OutsideRecipe(spec, part)
    recipe: EpisodicRecipe = part.value(spec)
    return recipe


def evaluate_adapted(
    model: Learner,
    images: DeviceImages,
    episodes: Episodes,
    recipe: EpisodicRecipe | OutsideRecipe,
    stream: Stream,
    compute: Compute,
    monitor: Monitor,
    keep_features: bool = False,
    reading: Reading | None = None,
) -> Adapted:
    """Adapt a fresh copy of `model` to each episode, and score its queries after each stage."""
    most = MOST_STACKED[compute.device.type] if model.is_fast and recipe.stackable else 1
    progress = _Progress(monitor, len(episodes), most, keep_features)
    whole = reading and reading.model_copy(update={"blocks": None})  # the method reads the last layer

    def features(models: list[Learner], reading: Reading | None) -> list[EpisodeFeatures]:
        pairs = zip(models, progress.numbers, strict=True)
        return [
            found
            for own, n in pairs
            for found in read(own, images, episodes[n : n + 1], compute, Monitor(), reading)
        ]

    while numbers := progress.numbers:
        places = compute.indices(episodes.support[numbers])
        streams = [stream.child(number) for number in numbers]
        try:
            supports = images.take(places.flatten(), torch.float32).unflatten(0, places.shape)
            for models in recipe.adapt(model, supports, streams, compute, progress):
                found = features(models, whole)
                answers = [by_method(*pair, Monitor()) for pair in zip(models, found, strict=True)]
                progress.stages.append(torch.from_numpy(np.concatenate(answers)))
        except RuntimeError as error:
            if len(numbers) == 1 or not what_ran_out(error):
                raise
            monitor.log(f"out of memory with {len(numbers)} episodes at once: trying {len(numbers) // 2}")
            progress.start_again(len(numbers) // 2)
            continue
        stages = [episodes[numbers.start : numbers.stop].accuracy(s.numpy()) for s in progress.stages]
        for number, by_stage in zip(numbers, np.transpose(stages), strict=True):
            monitor.log(f"episode {number}: accuracy by stage {', '.join(f'{a:.1%}' for a in by_stage)}")
        if keep_features:
            progress.features += [
                own.by_slot() for own in (found if reading == whole else features(models, reading))
            ]
        progress.go_on()
    scores = score(episodes, list(torch.stack(progress.answers, dim=1).numpy()), model.method.transductive)
    return Adapted(scores, torch.cat(progress.features) if keep_features else None)


class _Progress(Monitor):
    """The answers so far. It watches the stack in training, as a part of the whole job."""

    def __init__(self, whole: Monitor, episodes: int, copies: int, keep_features: bool) -> None:
        self._whole, self._episodes, self._usual = whole, episodes, copies
        saved = whole.resume()
        if not saved or (keep_features and len(saved.get("features", ())) < len(saved["answers"])):
            saved = {"answers": [], "stages": [], "copies": copies, "training": None}
        self.features: list[Tensor] = saved.get("features", [])  # of each finished episode
        self.answers: list[Tensor] = saved["answers"]  # of each finished episode: (stages, way, queries)
        self.stages: list[Tensor] = saved["stages"]  # of the stack in training: (copies, way, queries)
        self._copies: int = saved["copies"]
        self._training: State | None = saved["training"]

    @property
    def numbers(self) -> range:
        """The episodes of the stack in training."""
        return range(len(self.answers), min(len(self.answers) + self._copies, self._episodes))

    def go_on(self) -> None:
        self.answers += torch.stack(self.stages, dim=1).unbind()
        self.start_again(self._usual)

    def start_again(self, copies: int) -> None:
        self._copies = self._usual = min(copies, self._usual)
        self.stages, self._training = [], None

    def advance(self, done: int, total: int) -> None:
        self._whole.advance(len(self.answers) * total + len(self.numbers) * done, self._episodes * total)

    def offer(self, state: Callable[[], State]) -> None:
        so_far = {"answers": self.answers, "stages": self.stages, "copies": self._copies}
        self._whole.offer(lambda: so_far | {"features": self.features, "training": state()})

    def resume(self) -> State | None:
        return self._training
