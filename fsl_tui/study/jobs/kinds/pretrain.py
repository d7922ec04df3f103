"""Pre-training on a source."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.learners.strategies.recipes import VALIDATION_TRIALS
from fsl_tui.core.specs.choices import Strategy
from fsl_tui.core.specs.jobs import JobSpec, PretrainSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.files import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kind import Infos, Kind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.workbench import Workbench


class Pretrain(Kind[PretrainSpec]):
    spec_type, makes = PretrainSpec, Files.checkpoint

    def datasets(self) -> Iterable[str]:
        return self.spec.sources

    def needs(self) -> Iterable[JobSpec]:
        return self.spec.clusterings or ()

    def work(self, infos: Infos) -> float:
        spec = self.spec
        images = spec.way * ((1 if spec.strategy is Strategy.CONTRASTIVE else spec.shot) + spec.queries)
        training = spec.episodes * costs.update(spec.network, images, spec.way**2 * spec.queries)
        return (
            costs.JOB
            + training
            + VALIDATION_TRIALS
            * sum(costs.scoring(spec.network, own, infos[own.target]) for own in spec.validation or ())
        )

    def run(self, bench: "Workbench") -> Produced:
        from fsl_tui.core.engine.pretraining import pretrain

        model = bench.learner(self.spec.network)
        curve = pretrain(model, self.spec, bench.sources(self.spec), bench.compute, bench.monitor)
        bench.save_weights(self.spec.key, model)
        return Produced(curve=curve)


KIND = Pretrain
