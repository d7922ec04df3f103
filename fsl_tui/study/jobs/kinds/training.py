"""The jobs that learn from a source: pre-training, and the clustering that UCKM needs first."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fsl_tui.core.datasets.splits import count_training_images
from fsl_tui.core.learners.recipes import VALIDATION_TRIALS
from fsl_tui.core.specs.choices import ClusterFeatures, Strategy
from fsl_tui.core.specs.jobs import ClusterSpec, JobSpec, PretrainSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kinds.base import Infos, JobKind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.context import JobContext

_PCA_IMAGE, _IMAGE_AND_CLUSTER = 1e-4, 5e-7  # seconds


class PretrainJob(JobKind[PretrainSpec]):
    """Pre-trains a network on a source, and leaves its checkpoint."""

    spec_type, makes = PretrainSpec, Files.checkpoint

    def datasets(self) -> Iterable[str]:
        return self.spec.sources

    def needs(self) -> Iterable[JobSpec]:
        return self.spec.clusterings or ()

    def work(self, infos: Infos) -> float:
        spec = self.spec
        images = spec.way * ((1 if spec.strategy is Strategy.CONTRASTIVE else spec.shot) + spec.queries)
        training = spec.episodes * costs.update(spec.network, images, spec.way**2 * spec.queries)
        validation = sum(
            costs.scoring(spec.network, episodes, infos[episodes.target])
            for episodes in spec.validation or ()
        )
        return costs.JOB + training + VALIDATION_TRIALS * validation

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.engine.pretraining import pretrained

        spec = self.spec
        result = pretrained(
            spec, context.sources(spec), context.compute, context.monitor, context.files.parts
        )
        context.compute = result.compute
        context.save_weights(spec.key, result.model)
        return Produced(curve=result.curve)


class ClusterJob(JobKind[ClusterSpec]):
    """Finds UCKM's pseudo-classes in one source, and leaves a label for each image."""

    spec_type, makes = ClusterSpec, Files.array

    def datasets(self) -> Iterable[str]:
        return [self.spec.source]

    def work(self, infos: Infos) -> float:
        spec = self.spec
        images = count_training_images(infos[spec.source], spec.seed, spec.held_out or ())
        features = costs.DINO_IMAGE if spec.features is ClusterFeatures.DINO else _PCA_IMAGE
        return 1 + images * (features + spec.clusters * _IMAGE_AND_CLUSTER)

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.learners.strategies.uckm import cluster_labels

        spec = self.spec
        labels = cluster_labels(context.dataset(spec.source), spec, context.compute, context.monitor)
        context.save_array(spec.key, labels)
        return Produced()
