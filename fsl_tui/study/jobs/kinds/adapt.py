"""Adapting to each test episode: IDA, or from random weights No-PT.

The job without a head does the training, and keeps the adapted networks' features. One with a head reads
them.
"""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from fsl_tui.core.randomness import Stream
from fsl_tui.core.specs.jobs import (
    AdaptSpec,
    JobSpec,
)
from fsl_tui.core.specs.outcomes import Produced, Scores
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from torch import Tensor

    from fsl_tui.study.jobs.workbench import Workbench

# Features that no head waits for are kept up to this size. A quick Conv-4 job has 1 MB of them.
MOST_BYTES_UNASKED = 4_000_000


class Adapt(Kind[AdaptSpec]):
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

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.engine.episodes import target_episodes
        from fsl_tui.core.engine.evaluation import by_head
        from fsl_tui.core.engine.features import EpisodeFeatures
        from fsl_tui.core.engine.scores import score

        spec = self.spec
        if spec.head is None:
            return Produced(scores=self._adapt(bench, bench.awaited)[0])
        head, slots = bench.head(spec.head, spec.head_settings), bench.kept_tensor(spec.without_head.key)
        if slots is None:
            bench.monitor.log("the adapted networks' features weren't kept: adapting again")
            _, slots = self._adapt(bench, wanted=True)
            assert slots is not None
        episodes = target_episodes(bench.dataset(spec.episodes.target), spec.episodes)
        found = EpisodeFeatures.from_slots(episodes, slots.to(bench.compute.device))
        return Produced(scores=score(episodes, [by_head(head, found, bench.monitor)], head.transductive))

    def _adapt(self, bench: "Workbench", wanted: bool) -> tuple[Scores, "Tensor | None"]:
        from fsl_tui.core.engine.adaptation import evaluate_adapted, recipe_for
        from fsl_tui.core.engine.episodes import target_episodes

        spec, recipe = self.spec, recipe_for(self.spec.adaptation, bench.files.parts)
        model = bench.learner(spec.network, spec.pretrain)
        target = bench.images(spec.episodes.target, spec.network.image_size)
        episodes, stream = (
            target_episodes(target.data, spec.episodes),
            Stream.named("adapt", spec.episodes.seed),
        )
        size = 4 * (episodes.support.size + episodes.query.size) * math.prod(model.shape)
        keep = wanted or size <= MOST_BYTES_UNASKED
        adapted = evaluate_adapted(
            model, target, episodes, recipe, stream, bench.compute, bench.monitor, keep, spec.reading
        )
        if adapted.features is not None:
            bench.save_array(spec.without_head.key, adapted.features.numpy())
        return adapted.scores, adapted.features


KIND = Adapt
