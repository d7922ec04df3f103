"""The jobs of source selection: they train on a target's support set, and describe sources against it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fsl_tui.core.specs.base import DEFAULT_IMAGE_SIZE
from fsl_tui.core.specs.jobs import DescribeDinoSpec, DescribeSpec, JobSpec, ProfileSpec
from fsl_tui.core.specs.outcomes import Produced
from fsl_tui.storage.workspace import Files
from fsl_tui.study.jobs import costs
from fsl_tui.study.jobs.kinds.base import Infos, JobKind

if TYPE_CHECKING:
    from fsl_tui.study.jobs.context import JobContext

_AUTOENCODER_STEP = 0.02  # seconds


class ProfileJob(JobKind[ProfileSpec]):
    """An encoder and an autoencoder, trained on a target's support set."""

    spec_type, makes = ProfileSpec, Files.checkpoint

    def datasets(self) -> Iterable[str]:
        return [self.spec.support]

    def work(self, infos: Infos) -> float:
        spec, images = self.spec, infos[self.spec.support].n_images
        encoder = spec.adaptation.steps * costs.update(spec.network, images, images)
        return encoder + spec.autoencoder_steps * _AUTOENCODER_STEP

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.selection.describe import train_profile

        target = context.images(self.spec.support, DEFAULT_IMAGE_SIZE)
        context.save_weights(
            self.spec.key, train_profile(self.spec, target, context.compute, context.monitor)
        )
        return Produced()


class DescribeJob(JobKind[DescribeSpec]):
    """The descriptors of a source against a support set, without those of DINOv2."""

    spec_type = DescribeSpec

    def datasets(self) -> Iterable[str]:
        return [self.spec.source.content, self.spec.profile.support]

    def needs(self) -> Iterable[JobSpec]:
        clusterings = (job for strategy in self.spec.strategies for job in strategy.clusterings or ())
        return [self.spec.profile, *clusterings]

    def work(self, infos: Infos) -> float:
        return 0.6

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.learners.strategies.sampling import TrainingEpisodes
        from fsl_tui.core.selection.describe import TargetProfile, describe

        spec, compute = self.spec, context.compute
        profile = TargetProfile(spec.profile, compute.device)
        context.load_weights(spec.profile.key, profile)
        source, target = (context.images(content, DEFAULT_IMAGE_SIZE) for content in self.datasets())
        episodes = [
            TrainingEpisodes(strategy, context.sources(strategy), compute) for strategy in spec.strategies
        ]
        return Produced.describing(describe(spec, profile, source, target, episodes, compute))


class DescribeByDinoJob(JobKind[DescribeDinoSpec]):
    """The descriptors of overlap, on DINOv2's features."""

    spec_type = DescribeDinoSpec

    def needs(self) -> Iterable[JobSpec]:
        return [self.spec.support, self.spec.source]

    def work(self, infos: Infos) -> float:
        return 0.1

    def run(self, context: "JobContext") -> Produced:
        from fsl_tui.core.selection.describe import overlap

        support, source = (context.array(job.key).astype(np.float64) for job in self.needs())
        return Produced.describing(
            {f"dino_{name}": value for name, value in overlap(source, support).items()}
        )
