"""A head on a published network's features, or on the pixels, over a target's test episodes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fsl_tui.core.errors import JobError
from fsl_tui.core.randomness import Indices
from fsl_tui.core.specs.jobs import JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.core.specs.published import EvaluatePublishedSpec
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from torch import Tensor

    from fsl_tui.core.networks.scoring import Lookup
    from fsl_tui.study.jobs.workbench import Workbench


class EvaluatePublished(Kind[EvaluatePublishedSpec]):
    spec_type = EvaluatePublishedSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.episodes.target]

    def needs(self) -> Iterable[JobSpec]:
        return self.spec.embed_jobs

    def work(self, infos: Infos) -> float:
        return costs.JOB + self.spec.episodes.count * costs.head(self.spec.head)

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.engine.episodes import target_episodes
        from fsl_tui.core.networks.scoring import evaluate

        spec = self.spec
        bench.use_float32()
        head, episodes = (
            bench.head(spec.head, spec.head_settings),
            target_episodes(bench.dataset(spec.episodes.target), spec.episodes),
        )
        features = self._pixels(bench, spec.image_size) if spec.image_size else self._embedded(bench)
        return Produced(scores=evaluate(features, episodes, head, bench.compute, bench.monitor))

    def _pixels(self, bench: "Workbench", size: int) -> "Lookup":
        images = bench.images(self.spec.episodes.target, size)
        return lambda numbers: images.take(bench.compute.indices(numbers), bench.compute.dtype)

    def _embedded(self, bench: "Workbench") -> "Lookup":
        import torch

        labels, jobs = bench.dataset(self.spec.episodes.target).labels, self.spec.embed_jobs
        values = np.concatenate([bench.array(job.key) for job in jobs])
        held = np.concatenate([np.flatnonzero(np.isin(labels, job.classes)) for job in jobs])
        places = np.full(len(labels), -1)
        places[held] = np.arange(len(held))

        def features(numbers: Indices) -> "Tensor":
            if (places[numbers] < 0).any():
                raise JobError("The episodes have images that weren't embedded, so there is no result.")
            return torch.from_numpy(values[places[numbers]])

        return features


KIND = EvaluatePublished
