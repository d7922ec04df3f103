"""The jobs that score a network on a target's test episodes: frozen, adapted, or in someone else's code."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fsl_tui.core.errors import JobError
from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import AdaptSpec, EvaluateSpec, JobSpec, OutsideSpec
from fsl_tui.core.specs.outcomes import Produced, Scores
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kinds.base import Infos, JobKind

if TYPE_CHECKING:
    from torch import Tensor

    from fsl_tui.core.engine.features import EpisodeFeatures
    from fsl_tui.study.jobs.context import JobContext

# Adapted features that no head waits for are kept up to this size. A quick Conv-4 job has 1 MB of them.
MOST_BYTES_UNASKED = 4_000_000

# The features of this worker's last frozen job. The planner puts the jobs of one network's heads in a row.
_latest_features: dict[object, list["EpisodeFeatures"]] = {}


class EvaluateJob(JobKind[EvaluateSpec]):
    """Scores frozen weights."""

    spec_type = EvaluateSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.episodes.target]

    def needs(self) -> Iterable[JobSpec]:
        return [self.spec.pretrain] if self.spec.pretrain else []

    def work(self, infos: Infos) -> float:
        spec, episodes = self.spec, self.spec.episodes
        embedding = costs.scoring(spec.network, episodes, infos[episodes.target], once=self._embeds_once)
        return costs.JOB + embedding + episodes.count * costs.head(spec.head)

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.engine.evaluation import scored
        from fsl_tui.core.engine.features import read
        from fsl_tui.core.episodes import target_episodes

        spec = self.spec
        head = context.head(spec.head, spec.head_settings) if spec.head else None
        model = context.learner(spec.network, spec.pretrain)
        target = context.images(spec.episodes.target, spec.network.image_size)
        episodes = target_episodes(target.data, spec.episodes)
        features: Iterable[EpisodeFeatures] = read(
            model, target, episodes, context.compute, context.monitor, spec.reading
        )
        if self._embeds_once:
            without_head = spec.model_copy(update={"head": None, "head_settings": None})
            key = context.files, context.compute, without_head
            if key not in _latest_features or head is None:
                _latest_features.clear()
                _latest_features[key] = list(features)
            features = _latest_features[key]
        return Produced(scores=scored(head or model, episodes, features, context.monitor))

    @property
    def _embeds_once(self) -> bool:
        """Whether an image has the same features in every episode."""
        return not (self.spec.reading and self.spec.reading.batchnorm == "support")


class AdaptJob(JobKind[AdaptSpec]):
    """Adapts the network to each episode, and scores it. That is IDA, or from random weights No-PT.

    The job without a head does the training, and keeps the adapted networks' features. A job with a head
    reads those.
    """

    spec_type = AdaptSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.episodes.target]

    def needs(self) -> Iterable[JobSpec]:
        spec = self.spec
        return filter(None, [spec.pretrain, spec.without_head if spec.head else None])

    def output(self, files: Files) -> Path:
        return files.array(self.spec.without_head.key)

    def work(self, infos: Infos) -> float:
        spec, episodes = self.spec, self.spec.episodes
        if spec.head:
            return costs.JOB + episodes.count * costs.head(spec.head)
        images, pairs = episodes.way * (episodes.shot + episodes.queries), episodes.way**2 * episodes.queries
        update = costs.update(
            spec.network, episodes.way * episodes.shot, episodes.way**2 * spec.adaptation.queries
        )
        stages = spec.adaptation.stages * costs.prediction(spec.network, images, pairs)
        return costs.JOB + episodes.count * (spec.adaptation.steps * update + stages)

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.answers import score
        from fsl_tui.core.engine.evaluation import by_head
        from fsl_tui.core.engine.features import EpisodeFeatures
        from fsl_tui.core.episodes import target_episodes

        spec = self.spec
        if spec.head is None:
            return Produced(scores=self._adapt(context, features_needed=context.awaited)[0])
        head = context.head(spec.head, spec.head_settings)
        slots = context.kept_tensor(spec.without_head.key)
        if slots is None:
            context.monitor.log("the adapted networks' features weren't kept: adapting again")
            _, slots = self._adapt(context, features_needed=True)
            assert slots is not None
        episodes = target_episodes(context.dataset(spec.episodes.target), spec.episodes)
        features = EpisodeFeatures.from_slots(episodes, slots.to(context.compute.device))
        return Produced(scores=score(episodes, [by_head(head, features, context.monitor)], head.transductive))

    def _adapt(self, context: "JobContext", features_needed: bool) -> tuple[Scores, "Tensor | None"]:
        """Return the scores of the method's own head, and the features if they are needed or small."""
        from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
        from fsl_tui.core.episodes import target_episodes

        spec, recipe = self.spec, recipe_for(self.spec.adaptation, context.files.parts)
        model = context.learner(spec.network, spec.pretrain)
        target = context.images(spec.episodes.target, spec.network.image_size)
        episodes = target_episodes(target.data, spec.episodes)
        stream = Stream.named("adapt", spec.episodes.seed)
        feature_bytes = 4 * (episodes.support.size + episodes.query.size) * math.prod(model.shape)
        keep = features_needed or feature_bytes <= MOST_BYTES_UNASKED
        adapted = evaluate_adapted(
            model, target, episodes, recipe, stream, context.compute, context.monitor, keep, spec.reading
        )
        if adapted.features is not None:
            context.save_array(spec.without_head.key, adapted.features.numpy())
        return adapted.scores, adapted.features


class OutsideJob(JobKind[OutsideSpec]):
    """Stands for scores from other code. It is stored as done and leaves no file, so nothing queues it."""

    spec_type = OutsideSpec

    def work(self, infos: Infos) -> float:
        return 0.0

    def run(self, context: "JobContext") -> Produced:
        raise JobError(f"{self.spec.name} ran in other code. `fsl-tui episodes score` stores its answers.")
