"""Frozen weights on a target's test episodes."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.specs.jobs import EvaluateSpec, JobSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.core.engine.features import EpisodeFeatures
    from fsl_tui.study.jobs.workbench import Workbench

# The features of this worker's last job. The planner puts the jobs of one network's heads in a row.
_latest: dict[object, list["EpisodeFeatures"]] = {}


class Evaluate(Kind[EvaluateSpec]):
    spec_type = EvaluateSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.episodes.target]

    def needs(self) -> Iterable[JobSpec]:
        return [self.spec.pretrain] if self.spec.pretrain else []

    def work(self, infos: Infos) -> float:
        spec, episodes = self.spec, self.spec.episodes
        embedding = costs.scoring(spec.network, episodes, infos[episodes.target], once=self._embeds_once)
        return costs.JOB + embedding + episodes.count * costs.head(spec.head)

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.engine.episodes import target_episodes
        from fsl_tui.core.engine.evaluation import scored
        from fsl_tui.core.engine.features import read

        spec = self.spec
        head = bench.head(spec.head, spec.head_settings) if spec.head else None
        model = bench.learner(spec.network, spec.pretrain)
        target = bench.images(spec.episodes.target, spec.network.image_size)
        episodes = target_episodes(target.data, spec.episodes)
        features: Iterable[EpisodeFeatures] = read(
            model, target, episodes, bench.compute, bench.monitor, spec.reading
        )
        if self._embeds_once:
            key = bench.files, bench.compute, spec.model_copy(update={"head": None, "head_settings": None})
            if key not in _latest or head is None:
                _latest.clear()
                _latest[key] = list(features)
            features = _latest[key]
        return Produced(scores=scored(head or model, episodes, features, bench.monitor))

    @property
    def _embeds_once(self) -> bool:
        return not (self.spec.reading and self.spec.reading.batchnorm == "support")


KIND = Evaluate
